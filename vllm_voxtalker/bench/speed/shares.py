"""Spreads a scenario's clients over processes, as one event loop fills before a server does."""

import asyncio
import multiprocessing
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from typing import Any, NamedTuple, TypeVar

import uvloop

from vllm_voxtalker.allocator import heap_set_aside, tune_allocator
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.workers.sizing import usable_cores

MOST_PROCESSES = 6

Result = TypeVar("Result")
_barrier: Barrier | None = None  # only in a process of `in_shares`


class Share(NamedTuple):
    number: int = 0
    of: int = 1

    def part(self, total: int) -> range:
        return range(self.number, total, self.of)

    async def wait_for_the_others(self) -> None:
        if _barrier is not None:
            await asyncio.to_thread(_barrier.wait)


WHOLE = Share()


async def in_shares(
    work: Callable[[Share], Coroutine[Any, Any, Result]], wanted: int
) -> list[Result]:
    """`work` and its result are pickled. Half of the cores are left for a server on this host."""
    count = min(wanted, MOST_PROCESSES, usable_cores() // 2)
    if count <= 1:
        return [await work(WHOLE)]
    context, loop = multiprocessing.get_context("spawn"), asyncio.get_running_loop()
    with ProcessPoolExecutor(count, context, _join, (context.Barrier(count),)) as pool:
        shares = (Share(number, count) for number in range(count))
        results = await asyncio.gather(*(loop.run_in_executor(pool, _run, work, s) for s in shares))
    return [result for result in results if result is not None]


def _join(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def _run(work: Callable[[Share], Coroutine[Any, Any, Result]], share: Share) -> Result | None:
    """None if another share has failed before the start. That one raises the cause."""
    assert _barrier is not None
    tune_allocator()
    with heap_set_aside():
        try:
            return uvloop.run(work(share))
        except Exception as error:
            _barrier.abort()
            if isinstance(cause := first_of(error), BrokenBarrierError):
                return None
            raise as_check_error(cause) from None  # aiohttp's own errors can't be pickled


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def as_check_error(error: BaseException) -> CheckError:
    return CheckError(str(error) or "it did not answer in time")
