"""Word times in the audio as it is delivered, beside a stream that never waits for them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import OverloadedError, SynthesisError
from vllm_voxtalker.serving.hearing.wording import TimedWord, Wording
from vllm_voxtalker.workers.listener.estimate import LETTERS_A_SECOND, estimate_times, weigh
from vllm_voxtalker.workers.listener.heard import Hearing, Span
from vllm_voxtalker.workers.listener.listener import Listener

logger = logging.getLogger("vllm.voxtalker")

# The most audio that one request keeps for a listener that has fallen behind.
MOST_UNHEARD_SECONDS = 300


@dataclass(frozen=True)
class Timestamps:
    """One piece's words.

    Attributes:
        run: The place of its run of chunks among the narration's, pauses alone included.
    """

    words: list[TimedWord]
    estimated: bool
    run: int


class Said(NamedTuple):
    """A piece that has been delivered.

    Attributes:
        audio: Before any change of speed.
        is_cut: Its last words may never have been said.
        start: When its speech starts.
        after: Where the piece before it ends in the caller's text.
    """

    wording: Wording
    audio: Audio
    is_cut: bool
    start: float
    speed: float = 1
    after: int = 0
    run: int = 0

    @property
    def end(self) -> float:
        return self.start + self.audio.seconds / self.speed

    def timestamps(self, hearing: Hearing | None) -> Timestamps:
        """With no hearing, they are estimated."""
        if hearing is not None and not hearing.is_checked:
            hearing = None
        times = self._estimated() if hearing is None else self._heard(hearing)
        words = self.wording.timed(times, self.after)
        placed = [_placed(word, self.start, self.speed) for word in words]
        return Timestamps(placed, hearing is None, self.run)

    def _estimated(self) -> list[Span]:
        words = self.wording.spoken
        if self.is_cut:
            most = self.audio.seconds * LETTERS_A_SECOND
            words = words[: 1 + sum(letters < most for letters in accumulate(map(weigh, words)))]
        return estimate_times(self.audio, words)

    def _heard(self, hearing: Hearing) -> list[Span]:
        if not self.is_cut:
            return hearing.times
        # A checked take may have been cut after it was heard.
        seconds = self.audio.seconds
        said = min((at for fault, at in hearing.doubts if fault == "missing"), default=None)
        times = takewhile(lambda span: span.start < seconds, hearing.times[:said])
        return [Span(start, min(end, seconds)) for start, end in times]


def _placed(word: TimedWord, start: float, speed: float) -> TimedWord:
    return TimedWord(word.word, *(round(start + at / speed, 3) for at in (word.start, word.end)))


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

    async def catch_up(self) -> None:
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
