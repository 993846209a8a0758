"""Long work on the event loop, in slices: reading a text needs no thread, and holds nobody up."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from functools import lru_cache

_SLICE_SECONDS = 0.002

# Does a little work, and returns whether there is more.
Step = Callable[[], bool]


async def run_paced(step: Step) -> None:
    """Call `step` until it is done, or the caller is cancelled. Quick work doesn't wait at all."""
    if _run_slice(step):
        await _pacer_of(asyncio.get_running_loop()).run(step)


def _run_slice(step: Step) -> bool:
    ends = time.monotonic() + _SLICE_SECONDS
    while step():
        if time.monotonic() > ends:
            return True
    return False


class _Pacer:
    """However many wait, they share half of the loop's time. The least served goes first."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._jobs: list[tuple[float, int, Step, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._is_due = False

    def run(self, step: Step) -> "asyncio.Future[None]":
        done = self._loop.create_future()
        heapq.heappush(self._jobs, (0, next(self._arrivals), step, done))
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(_SLICE_SECONDS, self._work)
        return done

    def _work(self) -> None:
        self._is_due = bool(self._jobs)
        if not self._is_due:
            return
        served, arrival, step, done = heapq.heappop(self._jobs)
        began = time.monotonic()
        if not done.cancelled():
            try:
                if _run_slice(step):
                    served += time.monotonic() - began
                    heapq.heappush(self._jobs, (served, arrival, step, done))
                else:
                    done.set_result(None)
            except Exception as error:
                done.set_exception(error)
        self._loop.call_later(time.monotonic() - began, self._work)


_pacer_of = lru_cache(maxsize=1)(_Pacer)
