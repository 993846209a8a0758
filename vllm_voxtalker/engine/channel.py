"""Carries audio from the worker to the caller, in the place of vLLM's sampling masks.

Each patch is one record of float32 values: its samples, its latents, the count of those latents
and the sample rate. It travels as one NumPy string, which the front end turns into `bytes` with a
single copy. Such strings lose trailing zero bytes; a record ends in a rate, whose last byte is not.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm import CompletionOutput
from vllm.v1.outputs import SamplingMaskLists

from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.errors import SynthesisError
from vllm_voxtalker.model.config import VoxConfig

TRAILER = 2


def new_records(config: VoxConfig, count: int, device: torch.device) -> tuple[Tensor, ...]:
    """A buffer of records, and the views of it to fill: samples, then latents."""
    widths = config.samples_per_patch, config.patch_values, TRAILER
    records = torch.zeros(count, sum(widths), dtype=torch.float32, device=device)
    records[:, -2] = config.patch_values
    records[:, -1] = config.audio_vae_config.out_sample_rate
    return records, *records.split(widths, 1)[:2]


@dataclass(frozen=True)
class AudioRows:
    """A step's records, with the two methods of `SamplingMaskTensors` that vLLM calls."""

    records: Tensor
    ready: Any = None  # the CUDA event after which they may be read

    def to_cpu_nonblocking(self) -> "AudioRows":
        if self.ready is not None:
            self.ready.wait()  # holds back vLLM's copy stream, not the host
        return AudioRows(self.records.to("cpu", non_blocking=True))

    def tolists(self, num_sampled: np.ndarray) -> SamplingMaskLists:
        records = self.records.numpy()
        strings = records.view(f"S{records[0].nbytes}")[:, 0]
        return SamplingMaskLists(strings, np.concatenate(([0], np.cumsum(num_sampled))))


def read_audio(completion: CompletionOutput) -> Audio:
    records = _read_records(completion)
    latents, rate = (int(value) for value in records[0, -TRAILER:])
    samples = records[:, : -latents - TRAILER].flatten()
    if not np.isfinite(samples).all():
        raise SynthesisError(
            "The decoder's audio is not finite. If this recurs, turn on the float32_vae setting."
        )
    return Audio(samples, rate)


def read_latents(completion: CompletionOutput) -> Samples:
    """[patches, patch values], for comparing this engine with another."""
    records = _read_records(completion)
    return records[:, -int(records[0, -TRAILER]) - TRAILER : -TRAILER].copy()


def _read_records(completion: CompletionOutput) -> Samples:
    if completion.finish_reason == "error":
        raise SynthesisError("The request failed in the engine; its log says why.")
    if completion.sampling_mask is None:
        raise SynthesisError(
            f"This output holds no audio (its finish reason is {completion.finish_reason!r})."
        )
    steps = completion.sampling_mask.token_ids
    joined = b"".join(record for (record,) in steps)
    return np.frombuffer(joined, np.float32).reshape(len(steps), -1)
