"""Carries audio from the worker to the caller, in the place of vLLM's sampling masks.

Each patch is one record of float32 values: its samples, its latents, the samples' sum, the count
of latents and the sample rate. It travels as one NumPy string, which the front end turns into
`bytes` with a single copy. Such strings lose trailing zero bytes; a rate's last byte is never zero.
"""

import math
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

CHECKSUM, LATENT_COUNT, RATE = -3, -2, -1


class RecordBuffer:
    def __init__(self, config: VoxConfig, count: int, device: torch.device) -> None:
        widths = config.samples_per_patch, config.patch_values, -CHECKSUM
        self.records = torch.zeros(count, sum(widths), dtype=torch.float32, device=device)
        self.records[:, LATENT_COUNT] = config.patch_values
        self.records[:, RATE] = config.audio_vae_config.out_sample_rate
        self._samples, self.latents, _ = self.records.split(widths, 1)

    def write_samples(self, samples: Tensor) -> None:
        self._samples[: len(samples)] = samples
        self.records[: len(samples), CHECKSUM] = samples.sum(1)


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


def read_audio(completion: CompletionOutput, *, may_share: bool = False) -> Audio:
    """With `may_share`, a lone patch is not copied, and so is read-only."""
    records = _read_records(completion)
    if not all(math.isfinite(record[CHECKSUM]) for record in records):
        raise SynthesisError(
            "The decoder's audio is not finite. If this recurs, turn on the float32_vae setting."
        )
    first_latent = CHECKSUM - int(records[0][LATENT_COUNT])
    patches = [record[:first_latent] for record in records]
    samples = patches[0] if may_share and len(patches) == 1 else np.concatenate(patches)
    return Audio(samples, int(records[0][RATE]))


def read_latents(completion: CompletionOutput) -> Samples:
    """[patches, patch values], for comparing this engine with another."""
    records = np.stack(_read_records(completion))
    return records[:, CHECKSUM - int(records[0, LATENT_COUNT]) : CHECKSUM]


def _read_records(completion: CompletionOutput) -> list[Samples]:
    if completion.finish_reason == "error":
        cause = f", as {completion.stop_reason}" if completion.stop_reason else ""
        raise SynthesisError(f"The request failed in the engine{cause}; its log says why.")
    if completion.sampling_mask is None:
        raise SynthesisError(
            f"This output holds no audio (its finish reason is {completion.finish_reason!r})."
        )
    return [np.frombuffer(record, np.float32) for (record,) in completion.sampling_mask.token_ids]
