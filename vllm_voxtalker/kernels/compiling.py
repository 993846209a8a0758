"""Compiles many kernels at once, where running them would compile one after another."""

import gc
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import triton

from vllm_voxtalker.kernels import nvrtc

THREADS = 16


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python 3.11's parser fails if a collection lets another thread into it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def compiling_instead() -> Iterator[None]:
    """Within this, a new kernel of this folder is only noted, so results are meaningless. On
    leaving, all of those have been compiled, or read from the cache."""
    in_triton: dict[tuple[Any, str], str] = {}
    in_cuda: dict[tuple[str, nvrtc.BuildTarget], Future[bytes]] = {}

    def note(*, key: str, fn: Any, compile: dict[str, Any], **_: Any) -> bool:
        if is_ours := fn.module.startswith(__package__):
            in_triton[fn.jit_function, key] = compile["specialization_data"]
        return is_ours

    with ThreadPoolExecutor(THREADS) as pool:

        def build(source: str, target: nvrtc.BuildTarget) -> None:
            if (source, target) not in in_cuda:
                in_cuda[source, target] = pool.submit(nvrtc.build, source, target)

        hook, triton.knobs.runtime.jit_cache_hook = triton.knobs.runtime.jit_cache_hook, note
        launches = nvrtc.instead_of_launch.set(build)
        try:
            yield
        finally:
            triton.knobs.runtime.jit_cache_hook = hook
            nvrtc.instead_of_launch.reset(launches)
        with _without_collection(), triton.AsyncCompileMode(pool):
            for (function, _), specialization in in_triton.items():
                function.preload(specialization)
        for building in in_cuda.values():
            building.result()
