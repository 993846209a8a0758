"""Follows a narration's chunks on their way out, for a request that asks what they say."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.serving.chunks import join
from vllm_voxtalker.serving.hearing.timing import Said
from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.request import Request
from vllm_voxtalker.serving.retakes import PieceTakes


class Follower:
    """Tell it of each piece with `expect`, before that piece's speech."""

    _wording: Wording

    def __init__(self, request: Request) -> None:
        self.word_times, self.verification = request.word_times, request.verification
        self._speed, self._can_wait = request.output.speed, request.sending.is_file
        self._takes: PieceTakes | None = None
        self._runs = self._text_end = 0

    def expect(self, wording: Wording, takes: PieceTakes | None) -> None:
        self._wording, self._takes = wording, takes

    async def watch(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        speech: list[Chunk] = []
        start = 0.0
        is_complete = False
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
                    if chunk.patches:
                        speech.append(chunk)
                    else:
                        start += chunk.audio.seconds
                    if chunk.finish_reason:
                        if speech:
                            start = await self._note(speech, start)
                        speech = []
                        self._runs += 1
            is_complete = True
        finally:
            if self.word_times is not None:
                self.word_times.end(is_complete)

    async def _note(self, speech: list[Chunk], start: float) -> float:
        """Returns when the piece ends."""
        wording, takes = self._wording, self._takes
        whole = join(speech)
        place = start, self._speed, self._text_end, self._runs
        said = Said(wording, whole.audio, whole.finish_reason == "length", *place)
        self._text_end = wording.span[1]
        if self.verification is not None and takes is not None:
            self.verification.add(takes, start, said.end)
        if self.word_times is not None:
            if self._can_wait:
                await self.word_times.catch_up()
            self.word_times.add(said, takes.hearing if takes else None)
        return said.end
