"""Compiles many kernels at once, where running them would compile one after another."""

import gc
import hashlib
import os
import signal
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import triton
from triton.runtime.cache import get_cache_manager

from vllm_voxtalker.kernels import nvrtc

MOST_AT_ONCE = 16
MOST_CHILD_SECONDS = 300

# A kernel in Triton, and the JSON that describes one of its variants.
Variant = tuple[Any, str]


def _fill_cache(variants: list[Variant], device: int) -> NoReturn:
    """In a forked child, which must not touch CUDA. Its parent redoes whatever fails here."""
    try:
        gc.disable()  # a collection would copy the whole of its parent's heap
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(MOST_CHILD_SECONDS)
        triton.runtime.driver.active.get_current_device = lambda: device
        for function, specialization in variants:
            function.preload(specialization)
    finally:
        os._exit(0)


def _load_variants(variants: list[Variant]) -> None:
    """Triton's compiler holds the GIL for a quarter of its time, so threads would mostly wait.
    A new process would take as long to import PyTorch as a forked one takes to compile."""
    names = "".join(sorted(function.cache_key + text for function, text in variants))
    cache = get_cache_manager(hashlib.sha256(f"{triton.__version__}{names}".encode()).hexdigest())
    if not cache.get_file("compiled"):
        device, children = triton.runtime.driver.active.get_current_device(), []
        count = min(MOST_AT_ONCE, len(os.sched_getaffinity(0)), len(variants))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for index in range(count):
                children.append(os.fork() or _fill_cache(variants[index::count], device))
        for child in children:
            with suppress(ChildProcessError):  # if SIGCHLD is ignored
                os.waitpid(child, 0)
        cache.put(b"", "compiled")
    for function, specialization in variants:
        function.preload(specialization)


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

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:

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
        by_kernel = sorted(in_triton, key=lambda key: key[0].__name__)  # spreads the slow ones
        _load_variants([(key[0], in_triton[key]) for key in by_kernel])
        for building in in_cuda.values():
            building.result()
