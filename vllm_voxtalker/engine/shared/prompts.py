"""The prompt dictionary that vLLM carries for this model: how it is written, read and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np
from blake3 import blake3

from vllm_voxtalker.audio.read.clip import check_clip
from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS
from vllm_voxtalker.model.prompt import CloneMode


class ModelClip(Audio):
    """A checked clip at the encoder's rate, whose samples nothing will change.

    A server keeps these, so that a voice is checked and hashed once rather than per request.
    """

    @cached_property
    def digest(self) -> str:
        return blake3(self.samples.tobytes()).hexdigest()


@dataclass(frozen=True)
class Cloning:
    """A prompt's clips, by role. `transcript` is what `continued` says."""

    reference: Audio | None = None
    continued: Audio | None = None
    transcript: str = ""


def write_prompt(
    text: str,
    clips: Sequence[Audio] = (),
    ref_text: str | None = None,
    clone_mode: CloneMode | None = None,
) -> dict[str, Any]:
    prompt: dict[str, Any] = {"prompt": text}
    if clips:
        prompt["multi_modal_data"] = {"audio": list(clips)}
    if ref_text is not None or clone_mode is not None:
        prompt["mm_processor_kwargs"] = {"ref_text": ref_text, "clone_mode": clone_mode}
    return prompt


def read_cloning(prompt: Mapping[str, Any]) -> Cloning:
    clips = _read_clips(prompt.get("multi_modal_data") or {})
    options = dict(prompt.get("mm_processor_kwargs") or {})
    ref_text, mode = options.pop("ref_text", None), options.pop("clone_mode", None)
    if options:
        raise InvalidRequestError(
            f"mm_processor_kwargs takes ref_text and clone_mode, not {next(iter(options))!r}."
        )
    if not isinstance(ref_text, str | None):
        raise InvalidRequestError("ref_text must be a string.", "ref_text")
    transcript = ref_text if ref_text and ref_text.strip() else ""
    if mode not in (None, *get_args(CloneMode)):
        raise InvalidRequestError(
            f"clone_mode must be reference, continuation or both, not {mode!r}.", "clone_mode"
        )
    if not clips:
        if transcript or mode:
            field = "ref_text" if transcript else "clone_mode"
            raise InvalidRequestError(f"{field} needs a clip: give ref_audio too.", field)
        return Cloning()

    mode = mode or ("both" if len(clips) > 1 else "continuation" if transcript else "reference")
    if len(clips) > (2 if mode == "both" else 1):
        raise InvalidRequestError(
            "Give one clip; or, with clone_mode 'both', a reference and a clip to continue.",
            "ref_audio",
        )
    if mode == "reference":
        return Cloning(reference=clips[0])
    if not transcript:
        raise InvalidRequestError(
            f"clone_mode {mode!r} needs the clip's transcript in ref_text.", "ref_text"
        )
    return Cloning(clips[0] if mode == "both" else None, clips[-1], transcript)


def as_clip(given: Any) -> Audio:
    """Check an `Audio`, or vLLM's pair of samples and rate."""
    if isinstance(given, ModelClip):
        return given
    if isinstance(given, Audio):
        given = given.samples, given.sample_rate
    if not (
        isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], int | np.integer)
    ):
        raise InvalidRequestError("A clip must be a pair: (samples, integer rate).", "ref_audio")
    samples = np.asarray(given[0])
    if samples.dtype.kind != "f":
        raise InvalidRequestError(
            f"A clip's samples must be floats from -1 to 1, not {samples.dtype}.", "ref_audio"
        )
    clip = Audio(samples.astype(np.float32, copy=False), int(given[1]))
    check_clip(clip, min_seconds=MIN_CLIP_SECONDS, max_seconds=MAX_CLIP_SECONDS)
    return clip


def as_model_clip(audio: Audio, clip_rate: int) -> ModelClip:
    """A clip at the encoder's rate, checked there too: resampling can leave it silent."""
    # Resampling rounds up, which could take a clip of the greatest length past it.
    samples = resample(audio, clip_rate).samples[: int(MAX_CLIP_SECONDS * clip_rate)]
    clip = ModelClip(samples, clip_rate)
    check_clip(clip, min_seconds=MIN_CLIP_SECONDS, max_seconds=MAX_CLIP_SECONDS)
    return clip


def _read_clips(data: Mapping[str, Any]) -> list[Audio]:
    if others := set(data) - {"audio"}:
        raise InvalidRequestError(f"This model takes audio clips, not {others.pop()!r}.")
    given = data.get("audio", [])
    return [as_clip(clip) for clip in (given if isinstance(given, list) else [given])]
