"""Times GPU work from a CUDA graph, so that Python's launch overhead stays out."""

import statistics
from collections.abc import Callable
from functools import cache

import torch

# A dead graph's memory is not reused, and can't be freed during a capture.
MOST_IDLE_BYTES = 2 << 30


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def graph_ms(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of `work`."""
    if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES:
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
    with torch.cuda.stream(_stream()):
        work()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        work()
        graph.capture_end()
        graph.replay()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
        marks[0].record()
        for mark in marks[1:]:
            graph.replay()
            mark.record()
    torch.cuda.synchronize()
    return statistics.median(marks[i].elapsed_time(marks[i + 1]) for i in range(repeats))
