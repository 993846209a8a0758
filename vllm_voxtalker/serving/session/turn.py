"""One utterance on its way to a client, sentence by sentence, and how far it has got."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.serving.encoding import encode_stream, encode_whole
from vllm_voxtalker.serving.hearing.timing import Timestamps, sending_times
from vllm_voxtalker.serving.narration import MARGIN_SECONDS, Narration
from vllm_voxtalker.serving.open_requests import Release
from vllm_voxtalker.serving.plan import Cue
from vllm_voxtalker.serving.request import Request, Sending, Usage
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.utterance import Buffering
from vllm_voxtalker.workers.encoders.pool import EncoderPool

# Counts a turn as an open request.
TakeSlot = Callable[[], Awaitable[Release]]


@dataclass(frozen=True)
class Setup:
    """What a client's configuration comes to. With `Sending.PIECES`, a sentence is one file."""

    conversation: Conversation
    output: Output
    buffering: Buffering
    sending: Sending = Sending.STREAM


class Messages(Protocol):
    """A protocol's way to send each part of a turn. A sentence may be a pause alone."""

    async def open_sentence(self, turn: "Turn", text: str) -> None: ...
    async def send_audio(self, turn: "Turn", data: bytes) -> None: ...
    async def close_sentence(self, turn: "Turn", size: int, finish_reason: str | None) -> None: ...
    async def send_flushed(self, turn: "Turn") -> None: ...
    async def send_times(self, turn: "Turn", timestamps: Timestamps) -> None: ...
    async def send_done(self, turn: "Turn") -> None: ...


class Turn:
    """Call `say`, and then `finish` even if that failed.

    Attributes:
        index: Among all of its socket's.
        request: None until it has something to say.
        sentences: How many were begun.
        flushes: How many were answered.
        characters: Its text up to here is in sentences that were sent whole.
        is_continued: Whether another turn follows it as a part of the same.
        seconds_before, flushes_before: Those of the turns that it continues.
    """

    def __init__(
        self, context: str | None, index: int, setup: Setup, messages: Messages, take_slot: TakeSlot
    ) -> None:
        self.context, self.index, self.setup = context, index, setup
        self.utterance = setup.conversation.utterance(setup.buffering)
        self.request: Request | None = None
        self.sentences = self.flushes = self.characters = 0
        self.has_failed = self.is_continued = False
        self.seconds_before, self.flushes_before = 0.0, 0
        self._earlier: Turn | None = None
        self._accounts = setup.conversation.pipeline.accounts
        self._allowance = self._accounts.allowance(setup.conversation.caller)
        self._messages, self._take_slot = messages, take_slot
        self._release: Release | None = None  # while it has speech in the making or on its way
        self._pieces_cued = self._pieces_sent = 0
        self._flushes_due: deque[int] = deque()  # each after so many pieces

    @property
    def seconds(self) -> float:
        """Of the audio that was sent."""
        return self.request.usage.delivered_seconds if self.request else 0.0

    def follow(self, earlier: "Turn") -> None:
        earlier.utterance.end()
        earlier.is_continued, self._earlier, self._allowance = True, earlier, earlier._allowance

    async def say(self) -> None:
        if earlier := self._earlier:
            self.seconds_before = earlier.seconds_before + earlier.seconds
            self.flushes_before = earlier.flushes_before + earlier.flushes
            self.has_failed, self._earlier = earlier.has_failed, None
        if self.has_failed:
            return
        setup, conversation = self.setup, self.setup.conversation
        if not earlier:
            await conversation.pipeline.admission.before_utterance(conversation.caller.tenant_id)
        request = conversation.pipeline.request(
            conversation.caller, conversation.options, setup.output, setup.sending
        )
        try:
            if speech := await conversation.narrate(request, self.utterance, self._notice):
                self.request, request.arrived = request, time.monotonic()
                with self._accounts.open(request, self.utterance.characters, self._allowance):
                    await self._say_all(*speech)
        finally:
            self._leave_slot()

    async def finish(self) -> None:
        """Answers each flush until the client ends the utterance, and then says that it is done."""
        async for _ in self.utterance.drop_the_rest():
            while self.flushes < self.utterance.flushes:
                await self._answer_flush()
        await self._messages.send_done(self)

    async def _notice(self, cue: Cue | None) -> None:
        if cue is None:
            self._flushes_due.append(self._pieces_cued)
            await self._answer_flushes()
        elif cue.piece:
            if self.request:  # its account is open
                self._allowance.take(self.utterance.characters)
            self._pieces_cued += 1
            self._release = self._release or await self._take_slot()

    async def _say_all(self, narration: Narration, chunks: AsyncGenerator[Chunk, None]) -> None:
        """As `Pipeline.speak` does, but each sentence is a stream or a file of its own."""
        request, send_times = narration.request, partial(self._messages.send_times, self)
        try:
            async with (
                self.setup.conversation.pipeline.admission.admit(request),
                sending_times(request.word_times, send_times),
                aclosing(chunks),
            ):
                async for chunk in chunks:
                    await self._say_sentence(narration, _sentence(chunk, chunks))
        finally:
            request.usage.characters = self.utterance.characters if self.sentences else 0

    async def _say_sentence(
        self, narration: Narration, chunks: AsyncGenerator[Chunk, None]
    ) -> None:
        piece, request, messages = narration.piece, narration.request, self._messages
        self.sentences += 1
        await messages.open_sentence(self, piece.text if piece else "")
        encode = encode_stream if self.setup.sending is Sending.STREAM else _encode_as_one_frame
        size, encoders = 0, self.setup.conversation.pipeline.encoders
        try:
            async with aclosing(encode(chunks, request, encoders)) as frames:
                async for frame in frames:
                    if frame:
                        await messages.send_audio(self, frame)
                        size += len(frame)
        except Exception:
            await messages.close_sentence(self, size, "error")
            raise
        if piece:
            self.characters = piece.span[1]
        await messages.close_sentence(self, size, narration.piece_finish_reason)
        if piece:
            self._pieces_sent += 1
            if self._pieces_sent == self._pieces_cued:
                self._leave_slot()
                self.utterance.needed_at(request.clock.ends - MARGIN_SECONDS)
            await self._answer_flushes()

    def _leave_slot(self) -> None:
        if self._release is not None:
            self._release()
            self._release = None

    async def _answer_flushes(self) -> None:
        while self._flushes_due and self._flushes_due[0] <= self._pieces_sent:
            self._flushes_due.popleft()
            await self._answer_flush()

    async def _answer_flush(self) -> None:
        self.flushes += 1
        await self._messages.send_flushed(self)


async def _sentence(chunk: Chunk, rest: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    yield chunk
    while not chunk.finish_reason:
        yield (chunk := await anext(rest))


async def _encode_as_one_frame(
    chunks: AsyncGenerator[Chunk, None], request: Request, pool: EncoderPool
) -> AsyncGenerator[bytes, None]:
    with await encode_whole(chunks, request, pool) as file:
        yield b"".join([block async for block in file.read(Usage())])
    request.usage.delivered_seconds += file.seconds
