"""Word times beside a stream of audio, which never waits for them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from vllm_voxtalker.errors import OverloadedError, SynthesisError
from vllm_voxtalker.serving.hearing.timeline import Said, Timestamps
from vllm_voxtalker.serving.hearing.wording import TimedWord
from vllm_voxtalker.workers.listener.heard import Hearing
from vllm_voxtalker.workers.listener.listener import Listener

__all__ = ["TimedWord", "Timestamps", "WordTimes", "sending_times"]

logger = logging.getLogger("vllm.voxtalker")

# The most audio that one request keeps for a listener that has fallen behind.
MOST_UNHEARD_SECONDS = 300


class WordTimes:
    """Each piece's `Timestamps`, in order. Pieces are heard in the task that iterates over this.

    A piece that the listener can't hear, or can't hear in time, is estimated.
    """

    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener
        self._queue: asyncio.Queue[Said | Timestamps | None] = asyncio.Queue()
        self._unheard_seconds = 0.0
        self._has_heard = asyncio.Event()
        self._is_dropped = self._has_warned = False

    def add(self, said: Said, hearing: Hearing | None) -> None:
        if hearing is None and self._listener is not None:
            if self._unheard_seconds < MOST_UNHEARD_SECONDS:
                self._unheard_seconds += said.audio.seconds
                self._queue.put_nowait(said)
                return
            self._warn(f"The listener is over {MOST_UNHEARD_SECONDS} s behind.")
        self._queue.put_nowait(said.timestamps(hearing))

    async def room(self) -> None:
        """For audio that is sent whole, and so loses nothing by waiting."""
        while self._unheard_seconds >= MOST_UNHEARD_SECONDS:
            self._has_heard.clear()
            await self._has_heard.wait()

    def end(self, is_complete: bool) -> None:
        self._is_dropped = not is_complete
        self._queue.put_nowait(None)

    async def __aiter__(self) -> AsyncGenerator[Timestamps, None]:
        while (next_up := await self._queue.get()) is not None and not self._is_dropped:
            timestamps = await self._hear(next_up) if isinstance(next_up, Said) else next_up
            if timestamps.words:
                yield timestamps

    async def _hear(self, said: Said) -> Timestamps:
        assert self._listener is not None
        hearing = None
        try:
            hearing = await self._listener.hear(said.audio, said.wording.spoken)
        except (OverloadedError, SynthesisError) as error:
            self._warn(str(error))
        self._unheard_seconds -= said.audio.seconds
        self._has_heard.set()
        return said.timestamps(hearing)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Some of a request's word times are estimated. %s", cause)


@asynccontextmanager
async def sending_times(
    times: WordTimes | None, send: Callable[[Timestamps], Awaitable[object]]
) -> AsyncIterator[None]:
    """Around the sending of the audio. A normal exit waits for the last times."""
    if times is None:
        yield
        return

    async def send_all() -> None:
        async for timestamps in times:
            await send(timestamps)

    task = asyncio.create_task(send_all())
    try:
        yield
        await task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
