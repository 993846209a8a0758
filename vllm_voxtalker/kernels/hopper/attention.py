"""Launches `attention.cu`, and lays out its inputs for a product that attends by itself."""

import struct
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from vllm_voxtalker.kernels.hopper import nvrtc
from vllm_voxtalker.kernels.launch import architecture, core_count

HEAD_SIZE = 128
THREADS = 64
PROGRAMS_PER_CORE = 4  # as many as the registers allow


class Sequences(NamedTuple):
    """The arguments of `attend`."""

    qkv: Tensor
    table: Tensor
    heads: int
    queries: range

    @property
    def suit_hopper(self) -> bool:
        is_bf16 = self.qkv.dtype == torch.bfloat16
        return is_bf16 and self.table.shape[1] == HEAD_SIZE and architecture(self.qkv.device) == 90

    def as_parameter(self) -> bytes:
        count, length, width = self.qkv.shape
        kv_heads = (width // HEAD_SIZE - self.heads) // 2
        sizes = count, length, self.queries.start, len(self.queries), self.heads, kv_heads
        return struct.pack("2P6i", self.qkv.data_ptr(), self.table.data_ptr(), *sizes)


@cache
def _source() -> str:
    return nvrtc.source_of("attention.cuh", "attention.cu", THREADS=THREADS)


def attend(sequences: Sequences) -> Tensor:
    qkv, _, heads, queries = sequences
    out = qkv.new_empty(len(qkv) * len(queries), heads * HEAD_SIZE)
    programs = min(cdiv(32 * len(qkv) * heads, THREADS), PROGRAMS_PER_CORE * core_count(qkv.device))
    nvrtc.launch(_source(), qkv.device, (programs, THREADS, 0), sequences.as_parameter(), out)
    return out
