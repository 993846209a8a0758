"""Text that is still being written, one utterance after another, in one voice."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.speech.casting import Casting
from vllm_voxtalker.speech.metrics import Meter
from vllm_voxtalker.speech.narration import INLINE_CHARACTERS, Narration
from vllm_voxtalker.speech.options import SayOptions, Sending
from vllm_voxtalker.text.live_splitting import Granularity, LiveSplitter


class Utterance:
    """One task feeds it fragments, and another reads its pieces."""

    def __init__(self, granularity: Granularity, piece_words: int) -> None:
        self._splitter = LiveSplitter(granularity, piece_words)
        self._pieces: asyncio.Queue[str | None] = asyncio.Queue()
        self._queued = 0
        self._is_read = False
        self.is_blank = True

    @property
    def description(self) -> str | None:
        """Final once there is a piece."""
        return self._splitter.description

    @property
    def held(self) -> int:
        """How many characters wait to be said."""
        return self._splitter.pending + self._queued

    async def feed(self, fragment: str) -> None:
        self.is_blank = self.is_blank and not fragment.strip()
        if len(fragment) > INLINE_CHARACTERS:
            self._queue(await asyncio.to_thread(self._splitter.feed, fragment))
        else:
            self._queue(self._splitter.feed(fragment))

    async def flush(self) -> None:
        if self._splitter.pending > INLINE_CHARACTERS:
            self._queue(await asyncio.to_thread(self._splitter.flush))
        else:
            self._queue(self._splitter.flush())
        self._pieces.put_nowait(None)

    async def next_piece(self) -> str | None:
        """None once the utterance is flushed and read."""
        piece = None if self._is_read else await self._pieces.get()
        self._is_read = piece is None
        self._queued -= len(piece or "")
        return piece

    async def pieces_from(self, piece: str | None) -> AsyncIterator[str]:
        while piece is not None:
            yield piece
            piece = await self.next_piece()

    def _queue(self, pieces: list[str]) -> None:
        for piece in pieces:
            self._queued += len(piece)
            self._pieces.put_nowait(piece)


class Conversation:
    """With no clip, the first speech sets the voice, until an utterance describes another."""

    def __init__(
        self, engine: SpeechEngine, options: SayOptions, casting: Casting, sending: Sending
    ) -> None:
        self._engine = engine.speaking_as(options.model)
        self._options = options
        self._sending = sending
        self._last: Narration | None = None
        self._description: str | None = None
        self.casting = casting

    async def narrate(self, description: str | None) -> Narration:
        meter = Meter(is_streamed=self._sending is Sending.STREAM)
        casting = self.casting.described(description)
        if description not in (None, self._description):
            self._description = description
        elif self._last is not None and not casting.clips:
            casting = replace(casting, clips=(await self._last.anchor()).clips)
        self._last = Narration(self._engine, casting, self._options, self._sending, meter)
        return self._last
