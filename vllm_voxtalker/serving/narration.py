"""A text of any length as one stream of audio: a `Plan`, carried out in a server."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import cached_property

from vllm_voxtalker.audio.playback import OPENING_PATCHES
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.chunks import capped, cut, join, silence
from vllm_voxtalker.serving.hearing.follower import Follower
from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.metrics import count_first_audio, series
from vllm_voxtalker.serving.piece_maker import PieceMaker
from vllm_voxtalker.serving.plan import Cue, OwnPrompt, Plan, Take, VoiceName
from vllm_voxtalker.serving.request import Request, Sending
from vllm_voxtalker.serving.retakes import PieceTakes, has_run_away, is_last, plausible_patches
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice
from vllm_voxtalker.serving.synthesizer import Synthesizer
from vllm_voxtalker.serving.time_slices import run_paced
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.text.script import Piece

# Held audio goes out while its client has this much buffered, for the encoder and the network.
MARGIN_SECONDS = 0.5
# A socket may send each sentence as one frame, so more silence than this is one of its own.
_LONGEST_LEAD_SECONDS = 10
# How far past the limit on a text its lexicon may take it.
_MOST_GROWTH = 2

FindVoice = Callable[[str], Awaitable[LoadedVoice]]


class Narration:
    """One request's speech. Closing its stream ends all its work in the engine.

    Audio is held until its take is known to be good, unless the client's buffer would empty first.
    The chunks come in runs that each end with a finish reason: a piece after its pause, or a pause
    alone.

    Attributes:
        piece: What the latest chunk's run says, with its place in the caller's text.
        piece_finish_reason: That chunk's own.
    """

    _reader: Reader

    def __init__(self, request: Request, own: OwnPrompt, synthesizer: Synthesizer) -> None:
        self.request, self._synthesizer, self._engine = request, synthesizer, synthesizer.engine
        self._cap = request.options.args.max_new_tokens
        self.plan = Plan(self._engine, own, request.seed, self._cap)
        self.piece: Piece | None = None
        self.piece_finish_reason: str | None = None
        is_followed = request.word_times is not None or request.verification is not None
        self._follower = Follower(request) if is_followed else None

    async def prepare(self, reader: Reader, find: FindVoice, is_whole: bool = True) -> None:
        """Read all the text at hand and find its voices. This raises what is wrong with it."""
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
        is_alone = self.plan.has_ended(reader) and self.request.sending is Sending.STREAM
        if cue and is_alone and not cue.pause:  # the commonest request needs no task or queue
            self._begin(cue, None)
            take = self.plan.begin(cue)
            return self._followed(self._send(take, self._synthesizer.speak(self.request, take)))
        return self.read(self._cues(cue, reader))

    def read(self, cues: AsyncIterator[Cue]) -> AsyncGenerator[Chunk, None]:
        """The speech of the plan's cues, which may still be on their way."""
        return self._followed(self._read(cues))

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
        return PieceMaker(self.request, self.plan, self._synthesizer, self._reader)

    def _begin(self, cue: Cue, takes: PieceTakes | None) -> None:
        self.piece = cue.piece
        self.request.usage.spoken_characters += len(cue.piece.text) if cue.piece else 0
        if self._follower and cue.piece:
            wording = (takes and takes.wording) or Wording(cue.piece, self._reader)
            self._follower.expect(wording, takes)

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

    def _followed(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        return self._follower.watch(chunks) if self._follower else chunks

    async def _read(self, cues: AsyncIterator[Cue]) -> AsyncGenerator[Chunk, None]:
        cap, usage = self._cap or math.inf, self.request.usage
        async with aclosing(self._maker.record(cues)) as started:
            async for cue, recording in started:
                if recording and usage.patches == cap:
                    self.request.finish_reason = "length"
                    return
                for chunk in self._pause(cue):
                    yield chunk
                    await asyncio.sleep(0)  # silence never waits for the engine
                if recording is None:
                    continue
                if self.request.sending is not Sending.STREAM:
                    await recording.task
                    recording.chunks = [join(recording.chunks)]
                elif (spare := self._spare_seconds()) > 0:
                    await asyncio.wait([recording.task], timeout=spare)
                chunks = capped(recording.follow(), cap - usage.patches)
                self._begin(cue, recording)
                async with aclosing(self._send(recording.take, chunks)) as sent:
                    async for chunk in sent:
                        yield chunk
                if usage.patches == cap and self.piece_finish_reason == "length":
                    return

    def _pause(self, cue: Cue) -> Iterator[Chunk]:
        left = cue.pause
        while left > 0:
            seconds = min(left, _LONGEST_LEAD_SECONDS)
            left -= seconds
            self.piece = None if left else cue.piece
            for chunk in silence(seconds, self._engine.rate, None if self.piece else "stop"):
                yield self._count(chunk)

    async def _send(
        self, take: Take, chunks: AsyncGenerator[Chunk, None]
    ) -> AsyncGenerator[Chunk, None]:
        """A take that can't be replaced any more. If it never stops, it loses its held tail."""
        plausible, made, held = 0, 0, []
        async with aclosing(chunks):
            async for chunk in chunks:
                if not made:
                    plausible = plausible_patches(chunk.text_tokens)
                made += chunk.patches
                if not chunk.finish_reason and self._is_held(made, plausible):
                    held.append(chunk)
                    continue
                if held:
                    chunk, held = join([*held, chunk]), []
                if made >= plausible:
                    is_cut = chunk.finish_reason == "length"
                    whole = chunk._replace(patches=made)
                    if is_cut and has_run_away([whole]) and not is_last(take):
                        chunk = cut(chunk, max(1, chunk.patches - (made - plausible)))
                if chunk.finish_reason and self.request.is_counted:
                    seconds = made * self._engine.config.patch_seconds
                    series().real_time_factor.observe(chunk.elapsed / seconds)
                yield self._count(chunk)

    def _is_held(self, made: int, plausible: int) -> bool:
        """On a loop that stalls, a stream starts a little later, with more than a patch to play."""
        if self.request.clock.has_started:
            return made >= plausible and self._spare_seconds() > 0
        return made < OPENING_PATCHES and self._synthesizer.admission.is_loop_unsteady

    def _spare_seconds(self) -> float:
        """How long a client that plays the stream as it comes can wait for more."""
        return self.request.clock.buffered(time.monotonic()) - MARGIN_SECONDS

    def _count(self, chunk: Chunk) -> Chunk:
        request, usage = self.request, self.request.usage
        count_audio(request, chunk)
        usage.patches += chunk.patches
        self.piece_finish_reason = chunk.finish_reason
        if chunk.finish_reason:
            usage.prompt_tokens += chunk.prompt_tokens
            usage.clip_tokens += chunk.clip_tokens
            if chunk.finish_reason == "length":
                request.finish_reason = "length"
        return chunk


def count_audio(request: Request, chunk: Chunk) -> None:
    """Audio that is on its way to the client, and can't be retaken any more."""
    clock, seconds = request.clock, chunk.audio.seconds
    is_first, was_dry = not clock.has_started, clock.underruns
    clock.add(seconds / (request.output.speed if chunk.patches else 1), time.monotonic())
    request.usage.made_seconds += seconds
    if request.is_counted:
        series().audio.inc(seconds)
        if is_first:
            count_first_audio(request)
        elif clock.underruns and not was_dry and request.sending is Sending.STREAM:
            series().dry.inc()
