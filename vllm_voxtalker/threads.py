"""Blocking work, off the event loop. Each kind has its own threads, so none can stall another."""

import asyncio
import itertools
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from queue import PriorityQueue
from typing import Any, TypeVar

from vllm_voxtalker.errors import OverloadedError

DEADLINE_SECONDS = 30.0

T = TypeVar("T")


class _Job:
    def __init__(self, call: Callable[[], Any]) -> None:
        self.call: Callable[[], Any] | None = call  # None once nobody waits for it
        self.future: Future[Any] = Future()


_current: ContextVar[_Job] = ContextVar("job")


class Threads:
    """They start when first needed, so a module may keep its own at no cost."""

    def __init__(self, work: str, count: int, seconds: float = DEADLINE_SECONDS) -> None:
        """`work` completes "The server is busy ...". `seconds` bound a job's wait and its run."""
        self._work = work
        self._seconds = seconds
        self._executor = ThreadPoolExecutor(count, f"voxtalker {work}")
        self._jobs: PriorityQueue[tuple[int, int, _Job]] = PriorityQueue()
        self._arrivals = itertools.count()

    async def run(self, function: Callable[..., T], *args: Any, size: int = 0) -> T:
        """The smallest `size` goes first. Past the deadline, this raises `OverloadedError`.

        A job that is given up before it starts never runs. One that has started runs to its end,
        or to its next `stop_if_abandoned`.
        """
        context = copy_context()
        job = _Job(lambda: context.run(function, *args))
        context.run(_current.set, job)
        self._jobs.put((size, next(self._arrivals), job))
        self._executor.submit(self._run_smallest)
        try:
            async with asyncio.timeout(self._seconds) as deadline:
                return await asyncio.wrap_future(job.future)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise OverloadedError(
                f"The server was busy {self._work} for {self._seconds:g} s. Try again soon."
            ) from None
        finally:
            job.call = None

    def _run_smallest(self) -> None:
        *_, job = self._jobs.get()
        if (call := job.call) and job.future.set_running_or_notify_cancel():
            try:
                job.future.set_result(call())
            except BaseException as error:
                job.future.set_exception(error)


def stop_if_abandoned() -> None:
    """For a long loop to call now and then. It does nothing outside `Threads.run`."""
    if (job := _current.get(None)) and job.call is None:
        raise CancelledError
