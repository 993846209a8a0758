"""Turns requests away before they cost anything, when too many are open or the server stops."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vllm_voxtalker.allocator import collect_while_idle
from vllm_voxtalker.errors import OverloadedError, StoppingError
from vllm_voxtalker.settings import Settings

# All open requests together may hold this many bodies of the greatest size.
_LARGEST_BODIES = 32
_FULL = "The server is full. Try again soon, or on another replica."
STOPPING = "The server is stopping. Try again soon, or on another replica."
_CUT_OFF = "The server stopped before this request was finished. Send it again."


class Admission:
    """Counts what one API process holds. vLLM's own limits see only the engine's queue.

    Attributes:
        stopping: Once it is set, nothing more is let in.
        idle: Set while nothing is open.
    """

    def __init__(self, settings: Settings, count_load: Callable[[int], None]) -> None:
        self._most_requests = settings.max_open_requests
        self._free_bytes = _LARGEST_BODIES * settings.max_body_bytes
        self._count_load = count_load
        self._holders: dict[object, asyncio.Task[object]] = {}
        self._others = 0
        self.stopping = asyncio.Event()
        self.idle = asyncio.Event()
        self.idle.set()

    def __len__(self) -> int:
        return len(self._holders)

    @contextmanager
    def hold(self) -> Iterator[Callable[[int], None]]:
        """A place for this task's request, and a function to call as its body's bytes arrive."""
        held = 0

        def take_bytes(count: int) -> None:
            nonlocal held
            if count > self._free_bytes:
                raise OverloadedError(_FULL)
            held += count
            self._free_bytes -= count

        if self.stopping.is_set():
            raise StoppingError(STOPPING)
        self._check_room()
        self._holders[take_bytes] = _this_task()
        self._count_load(1)
        self.idle.clear()
        try:
            with cut_off_as_error():
                yield take_bytes
        finally:
            del self._holders[take_bytes]
            self._count_load(-1)
            self._free_bytes += held
            if not self._holders:
                self.idle.set()
                collect_while_idle()

    @contextmanager
    def hold_another(self) -> Iterator[None]:
        """One more place for a request that has one already."""
        self._check_room()
        self._others += 1
        self._count_load(1)
        try:
            yield
        finally:
            self._others -= 1
            self._count_load(-1)

    def _check_room(self) -> None:
        if len(self._holders) + self._others >= self._most_requests:
            raise OverloadedError(_FULL)

    def cut_off(self) -> None:
        """End every open request with a `StoppingError`, whatever it is waiting for."""
        for task in self._holders.values():
            task.cancel(_CUT_OFF)


@contextmanager
def cut_off_as_error() -> Iterator[None]:
    """Where `Admission.cut_off` becomes an error, for code that has its own way to report one."""
    try:
        yield
    except asyncio.CancelledError as cancel:
        if _CUT_OFF not in cancel.args:
            raise
        _this_task().uncancel()
        raise StoppingError(_CUT_OFF) from None


def _this_task() -> asyncio.Task[object]:
    task = asyncio.current_task()
    assert task is not None
    return task
