"""A text of any length as one stream of audio: a `Plan`, carried out in a server."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property, partial

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk, SpeechEngine
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.chunks import capped, cut, join, silence
from vllm_voxtalker.serving.hearing.checking import PieceCheck
from vllm_voxtalker.serving.hearing.follower import Follower
from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.metrics import Meter
from vllm_voxtalker.serving.options import SayOptions, Sending
from vllm_voxtalker.serving.pacing import run_paced
from vllm_voxtalker.serving.piece_maker import PieceMaker
from vllm_voxtalker.serving.plan import Cue, OwnPrompt, Plan, Take, VoiceName, plausible_patches
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.text.script import Piece

# Held audio goes out while its listener still has this much, for the encoder and the network.
MARGIN_SECONDS = 0.5
# A socket may send each sentence as one frame, so more silence than this is one of its own.
_LONGEST_LEAD_SECONDS = 10
# How far past the limit on a text its lexicon may take it.
_MOST_GROWTH = 2

FindVoice = Callable[[str], Awaitable[LoadedVoice]]


@dataclass
class Usage:
    prompt_tokens: int = 0
    clip_tokens: int = 0
    patches: int = 0


class Narration:
    """One request's speech. Closing its stream ends all its work in the engine.

    Audio is held until its take is known to be good, unless its listener would run dry by waiting.
    The chunks come in runs that each end with a finish reason: a piece after its pause, or a pause
    alone.

    Attributes:
        piece: What the latest chunk's run says, with its place in the caller's text.
        piece_finish_reason: That chunk's own.
        finish_reason: Once the stream has ended: `length` if any of the speech was cut.
        word_times: If they were asked for. Somebody must take them while the chunks are taken.
        verification: If it was asked for. It is complete once the stream has ended.
    """

    _reader: Reader
    fingerprint: str  # the service's, of a whole text's model and own voice

    def __init__(
        self,
        engine: SpeechEngine,
        own: OwnPrompt,
        options: SayOptions,
        sending: Sending,
        meter: Meter | None = None,
    ) -> None:
        self._engine = engine
        self.plan = Plan(engine, own, options.seed, options.args.max_new_tokens)
        self._args = options.args
        self._speak = partial(_speak, engine, options, sending)
        self._sending = sending
        self.meter = meter
        # Slowed speech lasts longer, but the meter would take a wait that long for a dry stream.
        self._patch_seconds = engine.config.patch_seconds / max(options.speed, 1)
        self._plays_until = -math.inf  # for a player that takes the stream as it comes
        self.seed = self.plan.seed
        self.usage = Usage()
        self.piece: Piece | None = None
        self.piece_finish_reason: str | None = None
        self.finish_reason = "stop"
        self._follower = self.word_times = self.verification = None
        if options.word_timestamps or options.verify:
            follower = self._follower = Follower(engine.listener, options, sending)
            self.word_times, self.verification = follower.word_times, follower.verification

    async def prepare(self, reader: Reader, find: FindVoice, is_whole: bool = True) -> None:
        """Read all the text at hand and cast its voices. This raises what is wrong with it."""
        self._reader = reader
        await run_paced(lambda: self._step(reader))
        self.plan.describe(reader)
        while (name := self.plan.missing_speaker(reader)) is not None:
            self.plan.add_speaker(name, await find(name))
        if is_whole and self.plan.is_tight:
            await run_paced(lambda: self.plan.cut(reader))

    def say(self, reader: Reader) -> AsyncGenerator[Chunk, None]:
        """The speech of a whole text that has been prepared."""
        cue = self.plan.next_cue(reader)
        is_alone = self.plan.has_ended(reader) and self._sending is Sending.STREAM
        if cue and is_alone and not cue.pause:  # the commonest request needs no task or queue
            self._begin(cue, None)
            take = self.plan.begin(cue)
            return self._metered(self._send(take, self._speak(take)))
        return self.read(self._cues(cue, reader))

    def read(self, cues: AsyncIterator[Cue]) -> AsyncGenerator[Chunk, None]:
        """The speech of the plan's cues, which may still be on their way."""
        return self._metered(self._read(cues))

    async def anchors(self) -> dict[VoiceName, tuple[Audio, ...]]:
        """Once the stream is closed: the clips of the voices that came with none."""
        await self._maker.anchor_all()
        speakers = self.plan.speakers.items()
        return {
            voice_name: speaker.speaker_prompt.clips
            for voice_name, speaker in speakers
            if speaker.anchor_seconds
        }

    @cached_property
    def _maker(self) -> PieceMaker:
        """It holds nothing that leads back here, so an ended text needs no garbage collection."""
        plan, reader, is_checked = self.plan, self._reader, self.verification is not None

        def new_check(piece: Piece) -> PieceCheck | None:
            return PieceCheck(plan, Wording(piece, reader)) if is_checked else None

        return PieceMaker(self._engine, plan, self._speak, new_check, self._sending, self.meter)

    def _begin(self, cue: Cue, check: PieceCheck | None) -> None:
        self.piece = cue.piece
        if self._follower and cue.piece:
            wording = check.wording if check else Wording(cue.piece, self._reader)
            self._follower.expect(wording, check)

    def _step(self, reader: Reader) -> bool:
        has_more, most = reader.step(), _MOST_GROWTH * self._engine.settings.max_text_characters
        if has_more and reader.pending > most:
            raise InvalidRequestError(
                f"The lexicon makes the text too long: over {most} characters.", "lexicon"
            )
        return has_more

    async def _cues(self, cue: Cue | None, reader: Reader) -> AsyncIterator[Cue]:
        while cue:
            yield cue
            cue = self.plan.next_cue(reader)

    def _metered(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        if self._follower:
            chunks = self._follower.watch(chunks)
        return self.meter.watch(chunks, lambda: self.finish_reason) if self.meter else chunks

    async def _read(self, cues: AsyncIterator[Cue]) -> AsyncGenerator[Chunk, None]:
        cap = self._args.max_new_tokens or math.inf
        async with aclosing(self._maker.record(cues)) as started:
            async for cue, recording in started:
                if recording and self.usage.patches == cap:
                    self.finish_reason = "length"
                    return
                for chunk in self._pause(cue):
                    yield chunk
                    await asyncio.sleep(0)  # silence never waits for the engine
                if recording is None:
                    continue
                if self._sending is not Sending.STREAM:
                    await recording.task
                    recording.chunks = [join(recording.chunks)]
                elif (spare := self._spare_seconds()) > 0:
                    await asyncio.wait([recording.task], timeout=spare)
                chunks = capped(recording.follow(), cap - self.usage.patches)
                self._begin(cue, recording.check)
                async with aclosing(self._send(recording.take, chunks)) as sent:
                    async for chunk in sent:
                        yield chunk
                if self.usage.patches == cap and self.piece_finish_reason == "length":
                    return

    def _pause(self, cue: Cue) -> Iterator[Chunk]:
        left = cue.pause
        while left > 0:
            seconds = min(left, _LONGEST_LEAD_SECONDS)
            left -= seconds
            self.piece = None if left else cue.piece
            for chunk in silence(seconds, self._engine.rate, None if self.piece else "stop"):
                self._plays_until = max(self._plays_until, time.monotonic()) + chunk.audio.seconds
                self.piece_finish_reason = chunk.finish_reason
                yield chunk

    async def _send(
        self, take: Take, chunks: AsyncGenerator[Chunk, None]
    ) -> AsyncGenerator[Chunk, None]:
        """A take that can't be replaced any more. If it never stops, it loses its held tail."""
        plausible, made, held = 0, 0, []
        async with aclosing(chunks):
            async for chunk in chunks:
                if not made:  # a player that had run out goes on from now
                    self._plays_until = max(self._plays_until, time.monotonic())
                    plausible = plausible_patches(chunk.text_tokens)
                made += chunk.patches
                if made >= plausible:
                    held.append(chunk)
                    if not chunk.finish_reason and self._spare_seconds() > 0:
                        continue
                    chunk, held = join(held), []
                    is_cut = chunk.finish_reason == "length"
                    if is_cut and self.plan.retake(take, made, chunk.text_tokens):
                        chunk = cut(chunk, max(1, chunk.patches - (made - plausible)))
                yield self._count(chunk)

    def _spare_seconds(self) -> float:
        """How long a listener who plays the stream as it comes can wait for more."""
        return self._plays_until - MARGIN_SECONDS - time.monotonic()

    def _count(self, chunk: Chunk) -> Chunk:
        self.usage.patches += chunk.patches
        self._plays_until += chunk.patches * self._patch_seconds
        self.piece_finish_reason = chunk.finish_reason
        if chunk.finish_reason:
            self.usage.prompt_tokens += chunk.prompt_tokens
            self.usage.clip_tokens += chunk.clip_tokens
            if chunk.finish_reason == "length":
                self.finish_reason = "length"
        return chunk


def _speak(
    engine: SpeechEngine, options: SayOptions, sending: Sending, take: Take
) -> AsyncGenerator[Chunk, None]:
    engine = engine.tied_to(take.adapter)
    return engine.speak(take.prompt, options.args, take.seed, sending.urgency(take), options.speed)
