"""Launches `attention.cu`, and lays out its inputs for a matmul that attends by itself."""

import math
import struct
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.launch import architecture, sm_count
from vllm_voxtalker.kernels.rowwise import FP8_MAX, SMALLEST_SCALE

HEAD_SIZE = 128
THREADS = 64
PROGRAMS_PER_SM = 4  # as many as the registers allow


class Sequences(NamedTuple):
    """The arguments of `attend`."""

    qkv: Tensor
    table: Tensor
    heads: int
    queries: range

    @property
    def suit_cuda(self) -> bool:
        is_bf16 = self.qkv.dtype == torch.bfloat16
        return is_bf16 and self.table.shape[1] == HEAD_SIZE and architecture(self.qkv.device) >= 80

    @property
    def kv_heads(self) -> int:
        return (self.qkv.shape[2] // self.table.shape[1] - self.heads) // 2

    def as_parameter(self) -> bytes:
        count, length, _ = self.qkv.shape
        sizes = count, length, self.queries.start, len(self.queries), self.heads, self.kv_heads
        return struct.pack("2P6i", self.qkv.data_ptr(), self.table.data_ptr(), *sizes)


@cache
def _source(rounds: bool) -> str:
    limits = {"FP8_MAX": f"{FP8_MAX.value}f", "SMALLEST_SCALE": f"{SMALLEST_SCALE.value}f"}
    return nvrtc.source_of(
        "ampere/attention.cuh", "ampere/attention.cu", THREADS=THREADS, ROUNDS=rounds, **limits
    )


def attend(sequences: Sequences, out: Tensor, scale: Tensor | None) -> None:
    qkv, _, heads, _ = sequences
    jobs, most_programs = len(qkv) * heads, PROGRAMS_PER_SM * sm_count(qkv.device)
    turns = cdiv(32 * jobs, THREADS * most_programs)
    share = math.gcd(next_power_of_2(turns), heads // sequences.kv_heads)
    size = min(cdiv(32 * jobs, THREADS * share), most_programs), THREADS, 0
    rest = out, scale, struct.pack("i", share)
    nvrtc.launch(_source(scale is not None), qkv.device, size, sequences.as_parameter(), *rest)
