"""One utterance on its way to a client, sentence by sentence, and how far it has got."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.serving.chunks import consuming
from vllm_voxtalker.serving.encoding import encode_stream, encode_whole
from vllm_voxtalker.serving.hearing.timing import Timestamps, sending_times
from vllm_voxtalker.serving.narration import MARGIN_SECONDS, Narration
from vllm_voxtalker.serving.plan import Cue
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.utterance import Buffering
from vllm_voxtalker.workers.encoders.pool import EncoderPool, Seat


@dataclass(frozen=True)
class Setup:
    """What a client's configuration comes to. If not `is_streamed`, a sentence is one file."""

    conversation: Conversation
    output: Output
    buffering: Buffering
    is_streamed: bool = True


class Messages(Protocol):
    """A protocol's way to send each part of a turn. A sentence may be a pause alone."""

    async def open_sentence(self, turn: "Turn", text: str) -> None: ...
    async def send_audio(self, turn: "Turn", data: bytes) -> None: ...
    async def close_sentence(self, turn: "Turn", size: int, finish_reason: str | None) -> None: ...
    async def send_flushed(self, turn: "Turn") -> None: ...
    async def send_times(self, turn: "Turn", timestamps: Timestamps) -> None: ...


class Place(Protocol):
    """Leave for one turn to have speech in the making. Either call may be repeated."""

    async def take(self) -> None: ...
    def leave(self) -> None: ...


class Turn:
    """Call `say`, and then `finish` even if that failed.

    Attributes:
        index: Among all of its socket's.
        narration: None until it has something to say.
        sentences: How many were begun.
        flushes: How many were answered.
        seconds: Of the audio that was sent.
        characters: Its text up to here is in sentences that were sent whole.
        is_continued: Whether another turn follows it as a part of the same.
        seconds_before, flushes_before: Those of the turns that it continues.
    """

    def __init__(
        self, context: str | None, index: int, setup: Setup, messages: Messages, place: Place
    ) -> None:
        self.context, self.index, self.setup = context, index, setup
        self.utterance = setup.conversation.utterance(setup.buffering)
        self.narration: Narration | None = None
        self.sentences = self.flushes = self.characters = 0
        self.seconds = 0.0
        self.has_failed = self.is_continued = False
        self.seconds_before, self.flushes_before = 0.0, 0
        self._earlier: Turn | None = None
        self._messages, self._place = messages, place
        self._pieces_cued = self._pieces_sent = 0
        self._flushes_due: deque[int] = deque()  # each after so many pieces
        self._seconds_made = self._plays_until = 0.0

    def follow(self, earlier: "Turn") -> None:
        earlier.utterance.end()
        earlier.is_continued, self._earlier = True, earlier

    async def say(self, encoders: EncoderPool) -> None:
        if earlier := self._earlier:
            self.seconds_before = earlier.seconds_before + earlier.seconds
            self.flushes_before = earlier.flushes_before + earlier.flushes
            self.has_failed, self._earlier = earlier.has_failed, None
        if self.has_failed:
            return
        conversation, speed = self.setup.conversation, self.setup.output.speed
        try:
            if speech := await conversation.narrate(self.utterance, self._notice, speed):
                self.narration, chunks = speech
                send_times = partial(self._messages.send_times, self)
                async with (
                    sending_times(self.narration.word_times, send_times),
                    encoders.admit(self.setup.output) as seat,
                    consuming(chunks),
                ):
                    async for chunk in chunks:
                        await self._say_sentence(self._sentence(chunk, chunks), encoders, seat)
        finally:
            self._place.leave()

    async def finish(self) -> None:
        """Returns when the client has ended the utterance. No flush goes without its answer."""
        async for _ in self.utterance.drop_the_rest():
            while self.flushes < self.utterance.flushes:
                await self._answer_flush()

    async def _notice(self, cue: Cue | None) -> None:
        if cue is None:
            self._flushes_due.append(self._pieces_cued)
            await self._answer_flushes()
        elif cue.piece:
            self._pieces_cued += 1
            await self._place.take()

    async def _say_sentence(
        self, chunks: AsyncGenerator[Chunk, None], encoders: EncoderPool, seat: Seat | None
    ) -> None:
        assert self.narration is not None
        piece, output, messages = self.narration.piece, self.setup.output, self._messages
        self.sentences += 1
        self.utterance.charge()
        await messages.open_sentence(self, piece.text if piece else "")
        size, start, rate = 0, self.seconds, output.bytes_per_second
        plays_from = max(self._plays_until, time.monotonic())
        encode = encode_stream if self.setup.is_streamed else _encode_as_one_frame
        try:
            frames = encode(chunks, output, encoders, is_newcomer=False, seat=seat)
            async with aclosing(frames):
                async for frame in frames:
                    if frame:
                        await messages.send_audio(self, frame)
                        size += len(frame)
                        self.seconds = start + size / rate if rate else self._seconds_made
        except Exception:
            await messages.close_sentence(self, size, "error")
            raise
        self._plays_until = plays_from + self.seconds - start
        if piece:
            self.characters = piece.span[1]
        await messages.close_sentence(self, size, self.narration.piece_finish_reason)
        if piece:
            await self._count_piece()

    async def _count_piece(self) -> None:
        self._pieces_sent += 1
        if self._pieces_sent == self._pieces_cued:
            self._place.leave()
            self.utterance.needed_at(self._plays_until - MARGIN_SECONDS)
        await self._answer_flushes()

    async def _answer_flushes(self) -> None:
        while self._flushes_due and self._flushes_due[0] <= self._pieces_sent:
            self._flushes_due.popleft()
            await self._answer_flush()

    async def _answer_flush(self) -> None:
        self.flushes += 1
        await self._messages.send_flushed(self)

    async def _sentence(
        self, chunk: Chunk, rest: AsyncGenerator[Chunk, None]
    ) -> AsyncGenerator[Chunk, None]:
        speed = self.setup.output.speed
        while True:
            self._seconds_made += chunk.audio.seconds / (speed if chunk.patches else 1)
            yield chunk
            if chunk.finish_reason:
                return
            chunk = await anext(rest)


async def _encode_as_one_frame(
    chunks: AsyncGenerator[Chunk, None], output: Output, pool: EncoderPool, **place: Any
) -> AsyncGenerator[bytes, None]:
    file = await encode_whole(chunks, output, pool, **place)
    yield b"".join([block async for block in file.read()])
