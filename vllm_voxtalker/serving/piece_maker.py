"""Makes a plan's pieces ahead of their playback, and says again those that go wrong."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.chunks import join
from vllm_voxtalker.serving.hearing.checking import PieceCheck
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.plan import Cue, Plan, Take, VoiceName
from vllm_voxtalker.serving.request import Request
from vllm_voxtalker.serving.synthesizer import Synthesizer
from vllm_voxtalker.text.script import Piece
from vllm_voxtalker.threads import Threads

_RETRY_SECONDS = 0.1
_ANCHORING = Threads("making anchors", 2)

# None for a piece that is not to be checked.
NewCheck = Callable[[Piece], PieceCheck | None]


class Recording:
    """A piece being made: its latest take, and what there is of that so far."""

    task: "asyncio.Task[None]"

    def __init__(self, take: Take, check: PieceCheck | None) -> None:
        self.take, self.check = take, check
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


Started = tuple[Cue, Recording | None]


class PieceMaker:
    def __init__(
        self, request: Request, plan: Plan, synthesizer: Synthesizer, new_check: NewCheck
    ) -> None:
        self._request, self._plan, self._new_check = request, plan, new_check
        self._synthesizer, self._engine = synthesizer, synthesizer.engine
        self._unanchored: dict[VoiceName, Recording] = {}  # yet to be offered as an anchor
        self._open: deque[Recording] = deque()  # started, and not yet heard to the end
        self._is_admitted = False
        self._changed = asyncio.Event()

    async def record(self, cues: AsyncIterator[Cue]) -> AsyncGenerator[Started, None]:
        """Each cue with its recording, in order. Closing this ends all its work in the engine.

        The first comes only once the engine has admitted it, so that a refusal precedes any pause.
        """
        started: asyncio.Queue[Started | None] = asyncio.Queue()
        starter = asyncio.create_task(self._start_all(cues, started))
        starter.add_done_callback(lambda _: started.put_nowait(None))
        try:
            while entry := await started.get():
                cue, recording = entry
                while recording and cue.pause and not self._is_admitted:
                    if recording.task.done():
                        recording.task.result()
                    recording.changed.clear()
                    await recording.changed.wait()
                yield entry
                if recording:
                    await recording.task
                    self._open.popleft()
                    self._changed.set()
            starter.result()
        finally:
            tasks = [starter, *(recording.task for recording in self._open)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def anchor_all(self) -> None:
        for voice_name in list(self._unanchored):
            await self._anchor(voice_name)

    async def _anchor(self, voice_name: VoiceName) -> None:
        """Offer a voice's latest speech as its anchor."""
        recording = self._unanchored.get(voice_name)
        # A scrap that nobody heard would make a poor clip, and there is no voice to keep.
        if recording and (recording.is_heard or not recording.task.cancelled()):
            speakers, speech = self._plan.speakers, [chunk.audio for chunk in recording.chunks]
            speakers[voice_name] = await _ANCHORING.run(speakers[voice_name].anchored, speech)
        self._unanchored.pop(voice_name, None)

    async def _start_all(
        self, cues: AsyncIterator[Cue], started: "asyncio.Queue[Started | None]"
    ) -> None:
        async for cue in cues:
            if all(recording.task.done() for recording in self._open):
                self._request.clock.excuse(time.monotonic())  # the text was what was late
            if cue.piece is None:
                started.put_nowait((cue, None))
                continue
            while not self._may_start(cue.voice_name):
                self._changed.clear()
                await self._changed.wait()
            await self._anchor(cue.voice_name)
            started.put_nowait((cue, self._start(cue)))
            await asyncio.sleep(0)  # lets the engine count this piece before the next is weighed

    def _may_start(self, voice_name: VoiceName) -> bool:
        # Later pieces are never refused, so none may start while the opening still could be.
        if self._open and not self._is_admitted:
            return False
        if len(self._open) > self._engine.settings.pieces_ahead:
            return False
        if all(recording.task.done() for recording in self._open):
            return True
        return voice_name not in self._unanchored and self._synthesizer.admission.gpu.has_spare

    def _start(self, cue: Cue) -> Recording:
        assert cue.piece is not None
        recording = Recording(self._plan.begin(cue), self._new_check(cue.piece))
        recording.task = asyncio.create_task(self._make(recording))
        recording.task.add_done_callback(lambda _: recording.changed.set())
        recording.task.add_done_callback(lambda _: self._changed.set())
        self._open.append(recording)
        if not self._plan.speakers[cue.voice_name].is_settled:
            self._unanchored[cue.voice_name] = recording
        return recording

    async def _make(self, recording: Recording) -> None:
        while True:
            try:
                async with aclosing(
                    self._synthesizer.speak(self._request, recording.take)
                ) as chunks:
                    async for chunk in chunks:
                        recording.chunks.append(chunk)
                        recording.changed.set()
                        if not self._is_admitted:
                            self._is_admitted = True
                            self._changed.set()
            except OverloadedError:
                # vLLM's own limits on its queue refuse any take, however urgent or patient.
                if self._request.sending.urgency(recording.take).is_opening:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if recording.check is None:
                take = self._retake(recording)
            else:
                take = await self._check(recording, recording.check)
            if take is None:
                return
            recording.take, recording.chunks = take, []

    def _retake(self, recording: Recording) -> Take | None:
        if recording.is_heard:
            return None
        patches = sum(chunk.patches for chunk in recording.chunks)
        take = self._plan.retake(recording.take, patches, recording.chunks[-1].text_tokens)
        series().retakes.inc(take is not None)
        return take

    async def _check(self, recording: Recording, check: PieceCheck) -> Take | None:
        """The next take. If there is none, the recording is left with its best."""
        whole, hearing = join(recording.chunks), None
        if check.is_worth_hearing(recording.take, whole):
            assert self._engine.listener is not None
            hearing = await self._engine.listener.hear(whole.audio, check.wording.spoken)
        if take := check.offer(recording.take, whole, hearing):
            series().retakes.inc(hearing is None)
            return take
        best = check.best
        recording.take, recording.chunks = best.take, [best.chunk]
        series().verified.inc()
        series().retaken.inc(check.takes > 1)
        series().in_doubt.inc(bool(best.hearing.doubts))
        return None
