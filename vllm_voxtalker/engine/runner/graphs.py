"""Runs a step at a few fixed batch sizes, from CUDA graphs once they are captured."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.device_allocator import get_mem_allocator_instance
from vllm.utils import torch_utils

Ints = NDArray[np.int64]


def bucket_sizes(largest: int, per_octave: int = 8) -> list[int]:
    """Sizes up to `largest`, so close that padding adds at most 1 / `per_octave` to a batch."""
    sizes = [1]
    while sizes[-1] < largest:
        octave = 1 << (sizes[-1].bit_length() - 1)
        sizes.append(min(largest, sizes[-1] + max(1, octave // per_octave)))
    return sizes


def upload(array: np.ndarray, out: Tensor) -> Tensor:
    """Copy `array` to the start of `out` on the current stream, without waiting for it."""
    return torch_utils.async_tensor_h2d(array, out=out[: len(array)])


@contextmanager
def new_graph_pool(can_sleep: bool) -> Iterator[Any]:
    """Memory for the graphs that are captured in this block, which sleep may be able to free.

    vLLM's allocator has one pool for graphs, and ours may run beside those. Its `use_memory_pool`
    would not do: on leaving, that unmaps all memory with no live tensor in it.
    """
    if not can_sleep:
        yield torch.cuda.graph_pool_handle()
        return
    sleeper = get_mem_allocator_instance()
    with sleeper.cudagraph_pool():  # tags what is allocated
        allocator = sleeper._get_pluggable_allocator()
        pool = torch.cuda.MemPool(allocator.allocator())
        sleeper.allocator_and_pools["cudagraph"].append((pool, allocator))
        yield pool.id


class Mirror:
    """A tensor that only the host writes, and that most steps leave as it was. With few requests
    a step waits for the host, so such uploads are skipped."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._start = tensor, b""

    def write(self, array: np.ndarray) -> None:
        if not self._start.startswith(values := array.tobytes()):
            upload(array, self.tensor)
            self._start = values


class BucketedStep:
    """`step(n)` reads and writes only the first `n` rows of fixed buffers.

    Eager mode pads to the same sizes as the graphs, so both run the same kernels.
    """

    def __init__(self, step: Callable[[int], None], sizes: list[int]) -> None:
        self._step = step
        self._sizes, self.largest = sizes, sizes[-1]
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def padded(self, rows: int) -> int:
        return self._sizes[bisect_left(self._sizes, rows)]

    def __call__(self, rows: int) -> None:
        size = self.padded(rows)
        if self._graphs:
            self._graphs[size].replay()
        else:
            self._step(size)

    def warm_up(self) -> None:
        """Meet every kernel variant. The buffers must hold only padding."""
        for size in reversed(self._sizes):
            self._step(size)

    def capture(self, pool: Any, stream: torch.cuda.Stream) -> None:
        """Largest first, so that smaller graphs reuse its memory. Steps that share a `pool`
        must never run at the same time."""
        if self._graphs:  # from vLLM's memory profiler, which then has counted them
            return
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for size in reversed(self._sizes):
                self._step(size)  # libraries set up for a new shape or stream outside the graph
                graph = self._graphs[size] = torch.cuda.CUDAGraph()
                graph.capture_begin(pool)
                self._step(size)
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
