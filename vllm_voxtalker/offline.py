"""The public helpers for `LLM.generate`. They import vLLM only when they are called."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm_voxtalker.audio.decode import decode_clip
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.engine.prompts import as_clip, read_cloning, write_prompt
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode

if TYPE_CHECKING:
    from vllm import CompletionOutput, RequestOutput, SamplingParams

Clip = str | os.PathLike[str] | bytes | Audio | tuple[Samples, int]


def make_prompt(
    text: str,
    *,
    ref_audio: Clip | list[Clip] | None = None,
    ref_text: str | None = None,
    clone_mode: CloneMode | None = None,
) -> dict[str, Any]:
    """A prompt that says `text`, in the voice of `ref_audio` if that is given.

    Args:
        text: What to say. `(description)text` designs a voice.
        ref_audio: An audio file's path or bytes, an `Audio`, or `(samples, rate)`. A list of two
            gives a reference and a different clip to continue.
        ref_text: What the clip says. With it, the speech continues the clip.
        clone_mode: Overrides that choice; `both` uses the clip in both ways.
    """
    given = [] if ref_audio is None else ref_audio if isinstance(ref_audio, list) else [ref_audio]
    prompt = write_prompt(text, [_load_clip(clip) for clip in given], ref_text, clone_mode)
    read_cloning(prompt)  # a mistake is reported here, rather than amid a batch
    return prompt


def make_params(
    *,
    seed: int | None = None,
    cfg_value: float = limits.DEFAULT_GUIDANCE,
    inference_timesteps: int = limits.DEFAULT_FLOW_STEPS,
    max_new_tokens: int | None = None,
) -> "SamplingParams":
    """Sampling parameters for speech.

    Args:
        seed: Fixes the noise. Absent, each request gets a random one.
        cfg_value: Guidance, from 0 to 10.
        inference_timesteps: Flow steps, from 2 to 50.
        max_new_tokens: A cap on the length, in patches of 160 ms.
    """
    from vllm_voxtalker.engine.params import SpeechArgs, build_params

    return build_params(SpeechArgs(cfg_value, inference_timesteps, max_new_tokens), seed)


def audio_of(output: "RequestOutput | CompletionOutput") -> Audio:
    """The speech in one of `LLM.generate`'s outputs. With `n` above 1, pass `output.outputs[i]`.

    Raises `SynthesisError` if the request failed.
    """
    from vllm import RequestOutput

    from vllm_voxtalker.engine.channel import read_audio

    return read_audio(output.outputs[0] if isinstance(output, RequestOutput) else output)


def _load_clip(clip: Clip) -> Audio:
    if isinstance(clip, str | os.PathLike):
        clip = Path(clip).read_bytes()
    if isinstance(clip, bytes):
        return decode_clip(
            clip, min_seconds=limits.MIN_CLIP_SECONDS, max_seconds=limits.MAX_CLIP_SECONDS
        )
    return as_clip(clip)
