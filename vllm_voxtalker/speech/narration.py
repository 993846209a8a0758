"""A text of any length as one stream of audio, in one voice."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk, SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.speech.casting import TAKES, Casting, choose_seed, seed_of
from vllm_voxtalker.speech.metrics import Meter
from vllm_voxtalker.text.splitting import split_text

# Splitting more than this at once could hold up the event loop.
INLINE_CHARACTERS = 1000
_RETRY_SECONDS = 0.1


@dataclass
class Usage:
    prompt_tokens: int = 0
    clip_tokens: int = 0
    patches: int = 0


class Narration:
    """One request's speech. Closing its stream ends all its work in the engine.

    Attributes:
        piece: The text that the latest chunk belongs to.
        piece_finish_reason: That chunk's own.
        finish_reason: Once the stream has ended: `length` if any of the speech was cut.
    """

    def __init__(
        self,
        engine: SpeechEngine,
        casting: Casting,
        args: SpeechArgs,
        seed: int | None,
        *,
        retake: bool,
        meter: Meter | None = None,
    ) -> None:
        """With `retake`, each piece comes as one chunk, and is said again if it ran away."""
        self._engine = engine
        self._casting = casting
        self._args = args
        self._retake = retake
        self._meter = meter
        self._opening: list[Audio] = []
        self._open: deque[_Piece] = deque()  # started, and not yet heard to the end
        self._changed = asyncio.Event()
        self.seed = choose_seed(seed)
        self.usage = Usage()
        self.piece = ""
        self.piece_finish_reason: str | None = None
        self.finish_reason = "stop"

    def say(self, text: str) -> AsyncGenerator[Chunk, None]:
        """The speech of a clean text that has no description."""
        pieces = split_text(text, self._engine.settings.piece_words)
        if len(text) > INLINE_CHARACTERS:
            return self.read(_split_in_thread(pieces))
        listed = list(pieces)
        if len(listed) == 1:
            return self._metered(self._say_alone(listed[0]))
        return self.read(_each(listed))

    def read(self, pieces: AsyncIterator[str]) -> AsyncGenerator[Chunk, None]:
        """The speech of pieces that may still be on their way. Later ones are made ahead."""
        return self._metered(self._read(pieces))

    def _metered(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        return self._meter.watch(chunks, lambda: self.finish_reason) if self._meter else chunks

    async def _read(self, pieces: AsyncIterator[str]) -> AsyncGenerator[Chunk, None]:
        started: asyncio.Queue[_Piece | None] = asyncio.Queue()
        starter = asyncio.create_task(self._start_pieces(pieces, started))
        starter.add_done_callback(lambda _: started.put_nowait(None))
        try:
            while piece := await started.get():
                self.piece = piece.text
                while chunk := await piece.chunks.get():
                    if (room := self._room_if_last(chunk)) is not None:
                        self.finish_reason = "length"
                        if room:
                            yield self._count(_cut(chunk, room))
                        return
                    yield self._count(chunk)
                piece.task.result()
                self._open.popleft()
                self._changed.set()
            starter.result()
        finally:
            tasks = [starter, *(piece.task for piece in self._open)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def anchor(self) -> Casting:
        """The casting for what follows: with the opening piece as its clip, if it had none."""
        if self._opening:
            rate = self._engine.clip_rate
            self._casting = await asyncio.to_thread(self._casting.anchored, self._opening, rate)
            self._opening = []
        return self._casting

    async def _say_alone(self, text: str) -> AsyncGenerator[Chunk, None]:
        """The commonest request needs no task, queue or thread."""
        self.piece = text
        async with aclosing(self._speak(self._casting.prompt(text), 0)) as chunks:
            async for chunk in chunks:
                yield self._count(chunk)

    async def _start_pieces(
        self, texts: AsyncIterator[str], started: "asyncio.Queue[_Piece | None]"
    ) -> None:
        index = 0
        async for text in texts:
            if self._meter and all(piece.task.done() for piece in self._open):
                self._meter.waited_for_client()
            while not self._may_start():
                self._changed.clear()
                await self._changed.wait()
            casting = await self.anchor()
            chunks = self._speak(casting.prompt(text), index)
            piece = _Piece(text, chunks, None if casting.clips else self._opening)
            piece.task.add_done_callback(lambda _: self._changed.set())
            self._open.append(piece)
            started.put_nowait(piece)
            index += 1
            await asyncio.sleep(0)  # lets the engine count this piece before the next is weighed

    def _may_start(self) -> bool:
        if len(self._open) > self._engine.settings.pieces_ahead:
            return False
        if all(piece.task.done() for piece in self._open):
            return True
        return bool(self._casting.clips) and self._engine.is_half_idle

    def _speak(self, prompt: Mapping[str, Any], index: int) -> AsyncGenerator[Chunk, None]:
        return self._best_take(prompt, index) if self._retake else self._take(prompt, index, 0)

    async def _best_take(
        self, prompt: Mapping[str, Any], index: int
    ) -> AsyncGenerator[Chunk, None]:
        for take in range(TAKES):
            if take and self._meter:
                self._meter.count_retake()
            whole = _join([chunk async for chunk in self._take(prompt, index, take)])
            if not self._engine.ran_away(prompt, whole.patches):
                break
        yield whole

    def _take(
        self, prompt: Mapping[str, Any], index: int, take: int
    ) -> AsyncGenerator[Chunk, None]:
        speak = self._speak_when_admitted if index or take else self._engine.speak
        return speak(prompt, self._args, seed_of(self.seed, index, take))

    async def _speak_when_admitted(
        self, prompt: Mapping[str, Any], args: SpeechArgs, seed: int
    ) -> AsyncGenerator[Chunk, None]:
        """A full queue turns newcomers away, but must not cut speech that has begun."""
        while True:
            try:
                async with aclosing(self._engine.speak(prompt, args, seed)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except OverloadedError:
                await asyncio.sleep(_RETRY_SECONDS)

    def _room_if_last(self, chunk: Chunk) -> int | None:
        """How many of a chunk's patches fit, if the request's cap cuts its piece short there."""
        if self._args.max_new_tokens is None:
            return None
        room = self._args.max_new_tokens - self.usage.patches
        fits = chunk.patches <= room if chunk.finish_reason else chunk.patches < room
        return None if fits else room

    def _count(self, chunk: Chunk) -> Chunk:
        self.usage.patches += chunk.patches
        self.piece_finish_reason = chunk.finish_reason
        if chunk.finish_reason:
            self.usage.prompt_tokens += chunk.prompt_tokens
            self.usage.clip_tokens += chunk.clip_tokens
            if chunk.finish_reason == "length":
                self.finish_reason = "length"
        return chunk


class _Piece:
    """A piece being made. `chunks` ends in None, after which `task` says whether all went well."""

    def __init__(
        self, text: str, chunks: AsyncGenerator[Chunk, None], copy_to: list[Audio] | None
    ) -> None:
        self.text = text
        self.chunks: asyncio.Queue[Chunk | None] = asyncio.Queue()
        self.task = asyncio.create_task(self._collect(chunks, copy_to))
        self.task.add_done_callback(lambda _: self.chunks.put_nowait(None))

    async def _collect(
        self, chunks: AsyncGenerator[Chunk, None], copy_to: list[Audio] | None
    ) -> None:
        async for chunk in chunks:
            self.chunks.put_nowait(chunk)
            if copy_to is not None:
                copy_to.append(chunk.audio)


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
