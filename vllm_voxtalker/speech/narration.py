"""A text of any length as one stream of audio, in one voice: a `Plan`, carried out in a server."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk, SpeechEngine
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.speech.casting import Casting
from vllm_voxtalker.speech.metrics import Meter
from vllm_voxtalker.speech.options import SayOptions, Sending
from vllm_voxtalker.speech.plan import Plan, Take

# Splitting more than this at once could hold up the event loop.
INLINE_CHARACTERS = 1000
# Held audio goes out while its listener still has this much, for the encoder and the network.
MARGIN_SECONDS = 0.5
_RETRY_SECONDS = 0.1


@dataclass
class Usage:
    prompt_tokens: int = 0
    clip_tokens: int = 0
    patches: int = 0


class _Piece:
    """A piece being made: its latest take, and what there is of that so far."""

    task: "asyncio.Task[None]"

    def __init__(self, take: Take) -> None:
        self.take = take
        self.chunks: list[Chunk] = []
        self.is_heard = False  # from then on, its take stands
        self.changed = asyncio.Event()

    async def follow(self) -> AsyncGenerator[Chunk, None]:
        self.is_heard, sent = True, 0
        while sent < len(self.chunks) or not self.task.done():
            if sent < len(self.chunks):
                yield self.chunks[sent]
                sent += 1
            else:
                self.changed.clear()
                await self.changed.wait()
        self.task.result()


class Narration:
    """One request's speech. Closing its stream ends all its work in the engine.

    Audio is held until its take is known to be good, unless its listener would run dry by waiting.

    Attributes:
        piece: The text that the latest chunk belongs to.
        piece_finish_reason: That chunk's own.
        finish_reason: Once the stream has ended: `length` if any of the speech was cut.
    """

    def __init__(
        self,
        engine: SpeechEngine,
        casting: Casting,
        options: SayOptions,
        sending: Sending,
        meter: Meter | None = None,
    ) -> None:
        self._engine = engine
        self._plan = Plan(engine, casting, options.seed)
        self._args, self._speed = options.args, options.speed
        self._sending = sending
        self._meter = meter
        # Slowed speech lasts longer, but the meter would take a wait that long for a dry stream.
        self._patch_seconds = engine.config.patch_seconds / max(options.speed, 1)
        self._played_from = -math.inf  # when a player began, had it never paused
        self._opening: _Piece | None = None  # until it has been offered as the anchor
        self._open: deque[_Piece] = deque()  # started, and not yet heard to the end
        self._is_admitted = False
        self._changed = asyncio.Event()
        self.seed = self._plan.seed
        self.usage = Usage()
        self.piece = ""
        self.piece_finish_reason: str | None = None
        self.finish_reason = "stop"

    def say(self, text: str) -> AsyncGenerator[Chunk, None]:
        """The speech of a clean text that has no description."""
        pieces = self._plan.cut(text)
        if len(text) > INLINE_CHARACTERS:
            return self.read(_split_in_thread(pieces))
        listed = list(pieces)
        if len(listed) > 1 or self._sending is not Sending.STREAM:
            return self.read(_each(listed))
        take = self._plan.begin(listed[0])  # the commonest request needs no task, queue or thread
        return self._metered(self._send(take, self._speak(take)))

    def read(self, pieces: AsyncIterator[str]) -> AsyncGenerator[Chunk, None]:
        """The speech of pieces that may still be on their way. Later ones are made ahead."""
        return self._metered(self._read(pieces))

    async def anchor(self) -> Casting:
        """The casting for what follows: with the opening piece as its clip, if it had none."""
        # A scrap that nobody heard would make a poor clip, and there is no voice to keep.
        if (opening := self._opening) and (opening.is_heard or not opening.task.cancelled()):
            await asyncio.to_thread(self._plan.anchor, [chunk.audio for chunk in opening.chunks])
        self._opening = None
        return self._plan.casting

    def _metered(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        return self._meter.watch(chunks, lambda: self.finish_reason) if self._meter else chunks

    async def _read(self, texts: AsyncIterator[str]) -> AsyncGenerator[Chunk, None]:
        started: asyncio.Queue[_Piece | None] = asyncio.Queue()
        starter = asyncio.create_task(self._start_pieces(texts, started))
        starter.add_done_callback(lambda _: started.put_nowait(None))
        cap = self._args.max_new_tokens or math.inf
        try:
            while piece := await started.get():
                if self.usage.patches == cap:
                    self.finish_reason = "length"
                    return
                if self._sending is not Sending.STREAM:
                    await piece.task
                    piece.chunks = [_join(piece.chunks)]
                elif (spare := self._spare_seconds()) > 0:
                    await asyncio.wait([piece.task], timeout=spare)
                chunks = _capped(piece.follow(), cap - self.usage.patches)
                async with aclosing(self._send(piece.take, chunks)) as sent:
                    async for chunk in sent:
                        yield chunk
                if self.usage.patches == cap and self.piece_finish_reason == "length":
                    return
                await piece.task
                self._open.popleft()
                self._changed.set()
            starter.result()
        finally:
            tasks = [starter, *(piece.task for piece in self._open)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(
        self, take: Take, chunks: AsyncGenerator[Chunk, None]
    ) -> AsyncGenerator[Chunk, None]:
        """A take that can't be replaced any more. If it never stops, it loses its held tail."""
        self.piece = take.text
        plausible, made, held = self._plan.plausible_patches(take), 0, []
        async with aclosing(chunks):
            async for chunk in chunks:
                if not made:  # a player that had run out goes on from now
                    played = self.usage.patches * self._patch_seconds
                    self._played_from = max(self._played_from, time.monotonic() - played)
                made += chunk.patches
                if made >= plausible:
                    held.append(chunk)
                    if not chunk.finish_reason and self._spare_seconds() > 0:
                        continue
                    chunk, held = _join(held), []
                    if chunk.finish_reason == "length" and self._plan.retake(take, made):
                        chunk = _cut(chunk, max(1, chunk.patches - (made - plausible)))
                yield self._count(chunk)

    def _spare_seconds(self) -> float:
        """How long a listener who plays the stream as it comes can wait for more."""
        plays_until = self._played_from + self.usage.patches * self._patch_seconds
        return plays_until - MARGIN_SECONDS - time.monotonic()

    def _count(self, chunk: Chunk) -> Chunk:
        self.usage.patches += chunk.patches
        self.piece_finish_reason = chunk.finish_reason
        if chunk.finish_reason:
            self.usage.prompt_tokens += chunk.prompt_tokens
            self.usage.clip_tokens += chunk.clip_tokens
            if chunk.finish_reason == "length":
                self.finish_reason = "length"
        return chunk

    async def _start_pieces(
        self, texts: AsyncIterator[str], started: "asyncio.Queue[_Piece | None]"
    ) -> None:
        async for text in texts:
            if self._meter and all(piece.task.done() for piece in self._open):
                self._meter.waited_for_client()
            while not self._may_start():
                self._changed.clear()
                await self._changed.wait()
            await self.anchor()
            started.put_nowait(self._start(text))
            await asyncio.sleep(0)  # lets the engine count this piece before the next is weighed

    def _may_start(self) -> bool:
        # Later pieces are never refused, so none may start while the opening still could be.
        if self._open and not self._is_admitted:
            return False
        if len(self._open) > self._engine.settings.pieces_ahead:
            return False
        if all(piece.task.done() for piece in self._open):
            return True
        return bool(self._plan.casting.clips) and self._engine.is_half_idle

    def _start(self, text: str) -> _Piece:
        piece = _Piece(self._plan.begin(text))
        piece.task = asyncio.create_task(self._make(piece))
        piece.task.add_done_callback(lambda _: piece.changed.set())
        piece.task.add_done_callback(lambda _: self._changed.set())
        self._open.append(piece)
        if not self._plan.casting.clips:
            self._opening = piece
        return piece

    async def _make(self, piece: _Piece) -> None:
        while True:
            try:
                async with aclosing(self._speak(piece.take)) as chunks:
                    async for chunk in chunks:
                        piece.chunks.append(chunk)
                        piece.changed.set()
                        if not self._is_admitted:
                            self._is_admitted = True
                            self._changed.set()
            except OverloadedError:
                # vLLM's own limits on its queue refuse any take, however urgent or patient.
                if self._sending.urgency(piece.take).is_newcomer:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            patches = sum(chunk.patches for chunk in piece.chunks)
            if piece.is_heard or not (take := self._plan.retake(piece.take, patches)):
                return
            piece.take, piece.chunks = take, []
            if self._meter:
                self._meter.count_retake()

    def _speak(self, take: Take) -> AsyncGenerator[Chunk, None]:
        urgency = self._sending.urgency(take)
        return self._engine.speak(take.prompt, self._args, take.seed, urgency, self._speed)


async def _capped(chunks: AsyncGenerator[Chunk, None], room: float) -> AsyncGenerator[Chunk, None]:
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.patches > room or (chunk.patches == room and not chunk.finish_reason):
                yield _cut(chunk, int(room))
                return
            room -= chunk.patches
            yield chunk


def _join(chunks: list[Chunk]) -> Chunk:
    last = chunks[-1]
    samples = np.concatenate([chunk.audio.samples for chunk in chunks])
    patches = sum(chunk.patches for chunk in chunks)
    return last._replace(audio=Audio(samples, last.audio.sample_rate), patches=patches)


def _cut(chunk: Chunk, patches: int) -> Chunk:
    samples = chunk.audio.samples[: len(chunk.audio.samples) // chunk.patches * patches]
    audio = Audio(samples, chunk.audio.sample_rate)
    return chunk._replace(audio=audio, patches=patches, finish_reason="length")


async def _each(pieces: list[str]) -> AsyncIterator[str]:
    for piece in pieces:
        yield piece


async def _split_in_thread(pieces: Iterator[str]) -> AsyncIterator[str]:
    while piece := await asyncio.to_thread(next, pieces, ""):
        yield piece
