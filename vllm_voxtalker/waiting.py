"""A newcomer waits for an encoder, the event loop and the engine in turn, within one deadline."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from vllm_voxtalker.errors import OverloadedError

# The tasks that a request starts inherit it.
_waited: ContextVar[float] = ContextVar("waited", default=0.0)


def waited() -> float:
    """The seconds that this task's newcomer has spent in queues."""
    return _waited.get()


@contextmanager
def as_newcomer() -> Iterator[None]:
    """One deadline lasts for this block. A socket's task has one for each utterance."""
    _waited.set(0.0)
    try:
        yield
    finally:
        _waited.set(0.0)


class RoomQueue:
    """Newcomers get room in the order in which they came."""

    def __init__(self, seconds: float, refusal: str, spacing_seconds: float = 0) -> None:
        """`spacing_seconds` pass between those who have had to wait."""
        self._seconds = seconds
        self._refusal = refusal
        self._spacing_seconds = spacing_seconds
        self._head = asyncio.Lock()
        self._changed = asyncio.Event()
        self._length = 0

    def look_again(self) -> None:
        """Call it when there may be more room."""
        self._changed.set()

    async def wait(self, has_room: Callable[[], bool]) -> None:
        """Raises `OverloadedError` once the newcomer has waited `seconds`, here and before."""
        if not self._length and has_room():
            return
        began = time.monotonic() - waited()
        self._length += 1
        try:
            async with asyncio.timeout(self._seconds - waited()), self._head:
                while not has_room():
                    self._changed.clear()
                    await self._changed.wait()
                if self._spacing_seconds:
                    await asyncio.sleep(self._spacing_seconds)
        except TimeoutError:
            raise OverloadedError(self._refusal) from None
        finally:
            self._length -= 1
        _waited.set(time.monotonic() - began)
