"""Compares this engine with `voxcpm` on one checkpoint, step by step.

Rounding flips the quantiser's levels, so two free-running takes soon part ways. Instead the
reference is fed this engine's patches, and predicts each next one from the same past.
"""

import gc
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vllm_voxtalker import audio_of, make_params, make_prompt
from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.bench.findings import Findings
from vllm_voxtalker.bench.weights.oracle import MAX_TOKENS, Oracle, OracleSpeech
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.serving.speaker_prompt import lead_in
from vllm_voxtalker.text.cleaning import clean_text

# A few flipped levels make up most of either error, so the two vary a lot from case to case.
LATENT_FACTOR = 2.0
AUDIO_ERROR = 0.01
# A fixed cache leaves the rest of the GPU to the reference and to Whisper.
ENGINE_OPTIONS = {
    "max_model_len": MAX_TOKENS,
    "max_num_seqs": 32,
    "kv_cache_memory_bytes": 2**30,
    "gpu_memory_utilization": 0.05,
}

_SEED = 5
_PATCHES = 64
_CLIP_RATE = 16_000  # the encoder's, so that neither side resamples
_MODES: tuple[CloneMode | None, ...] = (None, "reference", "continuation", "both")


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    mode: CloneMode | None
    clip: Audio
    transcript: str

    def prompt(self) -> dict[str, Any]:
        if self.mode is None:
            return make_prompt(self.text)
        return make_prompt(
            self.text, ref_audio=self.clip, ref_text=self.transcript, clone_mode=self.mode
        )

    def follow(self, oracle: Oracle, ours: OracleSpeech) -> OracleSpeech:
        text = clean_text(self.text)
        continues = self.mode in ("continuation", "both")
        return oracle.say(
            text,
            _SEED,
            reference=self.clip if self.mode in ("reference", "both") else None,
            continued=self.clip if continues else None,
            transcript=(continues and lead_in(self.transcript, text)) or "",
            forced=ours.latents,
            min_len=len(ours.latents),  # where to stop is a near tie that rounding may decide
        )


def say_cases(
    checkpoint: str, options: dict[str, Any], sentences: dict[str, list[str]]
) -> list[tuple[Case, OracleSpeech]]:
    """Each language in each clone mode, in one batch. The clips are the model's own speech."""
    from vllm import LLM

    from vllm_voxtalker.engine.shared.channel import read_latents

    # An engine forked from a process that has run PyTorch can deadlock.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    llm = LLM(checkpoint, **options)
    try:
        params, cases = make_params(seed=_SEED, max_new_tokens=_PATCHES), []
        for language, texts in sentences.items():
            (spoken,) = llm.generate(make_prompt(texts[-1]), params, use_tqdm=False)
            clip = resample(audio_of(spoken), _CLIP_RATE)
            for index, mode in enumerate(_MODES):
                name = f"{language}, {mode or 'no clip'}"
                cases.append(Case(name, texts[index % len(texts)], mode, clip, texts[-1]))
        outputs = llm.generate([case.prompt() for case in cases], params, use_tqdm=False)
    finally:
        llm.llm_engine.engine_core.shutdown()
    return [
        (
            case,
            OracleSpeech(out.prompt_token_ids, read_latents(out.outputs[0]), audio_of(out).samples),
        )
        for case, out in zip(cases, outputs, strict=True)
    ]


def follow_cases(
    checkpoint: str, dtype: str, device: str, said: list[tuple[Case, OracleSpeech]]
) -> list[OracleSpeech]:
    """In fp32 the reference's weights take 9 GiB, which is more than this engine needs."""

    def follow_on(device: str) -> list[OracleSpeech]:
        oracle = Oracle(checkpoint, dtype, device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return [case.follow(oracle, ours) for case, ours in said]

    try:
        return follow_on(device)
    except torch.OutOfMemoryError:
        print(f"In {dtype}, voxcpm doesn't fit the GPU, so it runs on the CPU.", flush=True)
    finally:
        gc.collect()
        torch.cuda.empty_cache()
    return follow_on("cpu")


def report(
    said: list[tuple[Case, OracleSpeech]],
    exact: list[OracleSpeech],
    rounded: list[OracleSpeech],
    findings: Findings,
    is_lossy: bool = False,
) -> None:
    """`exact` and `rounded` are the reference's takes in fp32 and in bfloat16.

    They are at the default quality, so a lossy mode's distance from them is only reported.
    """
    names, ours = [case.name for case, _ in said], [take for _, take in said]
    rows = list(zip(names, ours, exact, rounded, strict=True))

    unequal = [f"{name}: {a.ids}, not {b.ids}" for name, a, b, _ in rows if a.ids != b.ids]
    measured = f"equal in {len(rows) - len(unequal)} of {len(rows)} cases"
    findings.require("prompt ids", not unequal, measured, unequal)

    wanted = np.concatenate([take.latents for take in exact])
    error, usual = (
        _error(np.concatenate([take.latents for take in takes]), wanted)
        for takes in (ours, rounded)
    )
    bound = "not bounded in a lossy mode" if is_lossy else f"at most {LATENT_FACTOR:g} times that"
    findings.require(
        "latents against the reference's fp32",
        bool(np.isfinite(error)) if is_lossy else error <= LATENT_FACTOR * usual,
        f"relative error {error:.3g}; its own bfloat16 has {usual:.3g} ({bound})",
        [
            f"{name}: {_error(a.latents, b.latents):.3g} beside "
            f"{_error(c.latents, b.latents):.3g}, {len(a.latents)} patches"
            for name, a, b, c in rows
        ],
    )

    worst = np.max([_error(a.samples, b.samples) for _, a, b, _ in rows])
    measured = f"worst relative error {worst:.2g} (at most {AUDIO_ERROR})"
    findings.require("audio from the same latents", bool(worst <= AUDIO_ERROR), measured)


def _error(got: Samples, wanted: Samples) -> float:
    if got.shape != wanted.shape:
        return np.inf
    return float(np.linalg.norm(got.astype(np.float64) - wanted) / np.linalg.norm(wanted))
