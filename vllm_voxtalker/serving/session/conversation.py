"""Text that is still being written, one utterance after another, in the same voices."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Self

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.pipeline import Pipeline
from vllm_voxtalker.serving.plan import Cue, VoiceName, voice_name_of
from vllm_voxtalker.serving.request import Caller, Request, SayOptions
from vllm_voxtalker.serving.session.utterance import Buffering, Utterance
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, SpeakerPrompt
from vllm_voxtalker.text.reading import ReadingOptions

# Is told of each cue before it is begun, and of each flush, as None.
Notice = Callable[[Cue | None], Awaitable[None]]


@dataclass
class _Voices:
    """A voice with no clip is set by its first speech, until an utterance describes another."""

    own: SpeakerPrompt
    description: str | None = None
    anchors: dict[VoiceName, tuple[Audio, ...]] = field(default_factory=dict)

    def described(self, description: str | None) -> SpeakerPrompt:
        speaker_prompt = self.own.described(description)
        if speaker_prompt.clips or description not in (None, self.description):
            return speaker_prompt
        return replace(speaker_prompt, clips=self.anchors.get(None, ()))


class Conversation:
    def __init__(
        self,
        pipeline: Pipeline,
        caller: Caller,
        options: SayOptions,
        reading: ReadingOptions,
        speaker_prompt: SpeakerPrompt,
    ) -> None:
        self.pipeline, self.caller, self.options = pipeline, caller, options
        self._reading = reading
        self._ended: deque[tuple[Narration, str | None]] = deque()  # each with its description
        self._anchoring = asyncio.Lock()
        self.speaker_prompt, self._voices = speaker_prompt, _Voices(speaker_prompt)

    @classmethod
    async def open(cls, pipeline: Pipeline, caller: Caller, options: SayOptions) -> Self:
        """Raises what is wrong with the options."""
        reading = await pipeline.reading(options)
        _, speaker_prompt = await pipeline.own_speaker(caller, options)
        return cls(pipeline, caller, options, reading, speaker_prompt)

    def utterance(self, buffering: Buffering) -> Utterance:
        return Utterance(self._reading, buffering)

    async def narrate(
        self, request: Request, utterance: Utterance, notice: Notice
    ) -> tuple[Narration, AsyncGenerator[Chunk, None]] | None:
        """Waits until there is something to say. None if the utterance is blank."""
        await self._keep_anchors()
        narration = Narration(request, self._voices.described, self.pipeline.synthesizer)
        cues = _noticed(utterance.cues(narration, self._named), notice)
        if (first := await anext(cues, None)) is None:
            return None
        if first.piece is None and not self._reading.markup:
            raise InvalidRequestError("The text has nothing to say: no letters or digits.")
        if (description := utterance.reader.description) not in (None, self._voices.description):
            self._voices.description = description
            self._voices.anchors.pop(None, None)
        chunks = narration.read(_starting_with(first, cues))
        return narration, self._remembered(narration, chunks, self._voices.description)

    async def _remembered(
        self, narration: Narration, chunks: AsyncGenerator[Chunk, None], description: str | None
    ) -> AsyncGenerator[Chunk, None]:
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        finally:
            self._ended.append((narration, description))

    async def _keep_anchors(self) -> None:
        """Utterances may be said at once. The first to end sets the voice for later ones."""
        async with self._anchoring:
            while self._ended:
                narration, description = self._ended[0]
                anchors = await narration.anchors()
                if description != self._voices.description:
                    anchors.pop(None, None)
                self._voices.anchors = anchors | self._voices.anchors
                self._ended.popleft()

    async def _named(self, name: str) -> LoadedVoice:
        clips = self._voices.anchors.get(voice_name_of(name))
        return LoadedVoice(clips) if clips else await self.pipeline.voices.find(self.caller, name)


async def _noticed(cues: AsyncIterator[Cue | None], notice: Notice) -> AsyncIterator[Cue]:
    async for cue in cues:
        await notice(cue)
        if cue:
            yield cue


async def _starting_with(first: Cue, rest: AsyncIterator[Cue]) -> AsyncIterator[Cue]:
    yield first
    async for cue in rest:
        yield cue
