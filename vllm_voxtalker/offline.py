"""The public helpers for `LLM.generate`. They import vLLM only when they are called."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vllm_voxtalker.audio.read.clip import decode_clip
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.speech.casting import LoadedVoice, cast, read_input
from vllm_voxtalker.speech.plan import Plan

if TYPE_CHECKING:
    from vllm import LLM, CompletionOutput, RequestOutput, SamplingParams

Clip = str | os.PathLike[str] | bytes | Audio | tuple[Samples, int]


@dataclass(frozen=True, eq=False)
class Speech(Audio):
    """Audio with the seed that repeats it. `finish_reason` is `length` if a piece was cut."""

    seed: int
    finish_reason: str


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
        ref_text: What the clip says. With it and no description, the speech continues the clip.
        clone_mode: Overrides that choice; `both` uses the clip in both ways.
    """
    description, text = read_input(text)
    return cast(LoadedVoice(_load_clips(ref_audio)), ref_text, clone_mode, description).prompt(text)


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
    from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params

    return build_params(SpeechArgs(cfg_value, inference_timesteps, max_new_tokens), seed)


def audio_of(output: "RequestOutput | CompletionOutput") -> Audio:
    """The speech in one of `LLM.generate`'s outputs. With `n` above 1, pass `output.outputs[i]`.

    Raises `SynthesisError` if the request failed.
    """
    from vllm import RequestOutput

    from vllm_voxtalker.engine.shared.channel import read_audio

    return read_audio(output.outputs[0] if isinstance(output, RequestOutput) else output)


def narrate(
    llm: "LLM",
    text: str,
    *,
    ref_audio: Clip | list[Clip] | None = None,
    ref_text: str | None = None,
    clone_mode: CloneMode | None = None,
    seed: int | None = None,
    cfg_value: float = limits.DEFAULT_GUIDANCE,
    inference_timesteps: int = limits.DEFAULT_FLOW_STEPS,
    lora_request: Any = None,
) -> Speech:
    """Say a text of any length in one voice, as the server does for a wav file.

    The text is split into pieces, which run in batches, and a piece that runs away is said again.
    The arguments are those of `make_prompt`, `make_params` and `LLM.generate`.
    """
    from vllm_voxtalker.engine.front.service import Chunk, OfflineEngine
    from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params

    engine = OfflineEngine(llm, lora_request)
    args = SpeechArgs(cfg_value, inference_timesteps)
    build_params(args, seed)  # checks the seed before others are derived from it
    description, text = read_input(text)
    clips = tuple(as_model_clip(clip, engine.clip_rate) for clip in _load_clips(ref_audio))
    plan = Plan(engine, cast(LoadedVoice(clips), ref_text, clone_mode, description), seed)
    pieces = plan.cut(text)
    said: dict[int, Chunk] = {}  # a retake replaces its piece, and keeps its place
    while takes := list(map(plan.begin, islice(pieces, engine.slots if plan.casting.clips else 1))):
        first = takes[0].piece
        while takes:
            chunks = engine.speak([t.prompt for t in takes], args, [t.seed for t in takes])
            said.update(zip((take.piece for take in takes), chunks, strict=True))
            takes = [again for t in takes if (again := plan.retake(t, said[t.piece].patches))]
        plan.anchor([said[first].audio])
    samples = np.concatenate([chunk.audio.samples for chunk in said.values()])
    is_cut = any(chunk.finish_reason != "stop" for chunk in said.values())
    return Speech(samples, engine.rate, plan.seed, "length" if is_cut else "stop")


def _load_clips(given: Clip | list[Clip] | None) -> tuple[Audio, ...]:
    clips = [] if given is None else given if isinstance(given, list) else [given]
    return tuple(map(_load_clip, clips))


def _load_clip(clip: Clip) -> Audio:
    if isinstance(clip, str | os.PathLike):
        clip = Path(clip).read_bytes()
    if isinstance(clip, bytes):
        return decode_clip(
            clip, min_seconds=limits.MIN_CLIP_SECONDS, max_seconds=limits.MAX_CLIP_SECONDS
        )
    return as_clip(clip)
