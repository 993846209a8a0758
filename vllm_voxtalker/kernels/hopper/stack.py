"""Launches `stack.cu`: all layers of a local transformer at once, for one request's tokens."""

import struct
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.ampere.attention import HEAD_SIZE
from vllm_voxtalker.kernels.hopper import SHARED_BYTES, source_of
from vllm_voxtalker.kernels.launch import architecture, sm_count
from vllm_voxtalker.kernels.matrix import Matrix

MOST_TOKENS = 24
LAYER_COUNTS = range(2, 14, 2)  # even for the marks, and so few that a `Call` is under 4 KiB
PROGRAMS, THREADS = 128, 384
# The release's. Each layer has these four: qkv, attention's output, gate and value, and down.
SHAPES = [(2560, 1024), (1024, 2048), (8192, 1024), (1024, 4096)]
_MAIL_CHANNELS = 2 * 1024 + 2560 + 4096 + 2 * 16 * 1024


@cache
def source(layers: int) -> str:
    return source_of("../ampere/attention.cuh", "stack.cu", LAYERS=layers)


class Stack:
    """Does what `LocalStack` does. Its calls share memory, so they must not run at once."""

    def __init__(self, table: Tensor) -> None:
        """`table` is `rotate`'s."""
        self._table, device = table, table.device
        self._fits = (
            table.shape[1] == HEAD_SIZE
            and architecture(device) == 90
            and sm_count(device) >= PROGRAMS
        )
        self._mail = table.new_zeros(self._fits * _MAIL_CHANNELS, MOST_TOKENS, dtype=torch.bfloat16)

    def takes(self, tokens: Tensor, layers: Sequence[Sequence[Matrix]]) -> bool:
        return (
            self._fits
            and len(tokens) * tokens.shape[1] <= MOST_TOKENS
            and len(layers) in LAYER_COUNTS
            and all(
                matrix.weight.shape == shape
                and matrix.weight.dtype == torch.bfloat16
                and matrix.low_rank is None
                for layer in layers
                for matrix, shape in zip(layer, SHAPES, strict=True)
            )
        )

    def __call__(self, tokens: Tensor, layers: Sequence[Sequence[Matrix]], wanted: range) -> Tensor:
        sequences, length, hidden = tokens.shape
        out = tokens.new_empty(sequences * len(wanted), hidden)
        weights = [matrix.weight for layer in layers for matrix in layer]
        tiles = b"".join(nvrtc.tiles_of(weight, 32, 64, swizzled=True) for weight in weights[1::2])
        addresses = [t.data_ptr() for t in (*weights[::2], tokens, out, self._table, self._mail)]
        sizes = sequences * length, length, wanted.start, len(wanted)
        call = tiles + struct.pack(f"{len(addresses)}Pf4i", *addresses, layers[0][0].eps, *sizes)
        call += bytes(-len(call) % 64)  # as C++ pads it
        size = PROGRAMS, THREADS, SHARED_BYTES
        nvrtc.launch(source(len(layers)), tokens.device, size, call, together=True)
        return out
