"""Makes a plan's pieces ahead of their playback, and says again those that go wrong."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.chunks import join
from vllm_voxtalker.serving.hearing.wording import Wording
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.plan import Cue, Plan, Take, VoiceName
from vllm_voxtalker.serving.request import Request
from vllm_voxtalker.serving.retakes import PieceTakes
from vllm_voxtalker.serving.synthesizer import Synthesizer
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.threads import Threads

_RETRY_SECONDS = 0.1
_ANCHORING = Threads("making anchors", 2)


class Recording(PieceTakes):
    """A piece being made, whose chunks can be followed as they come."""

    task: "asyncio.Task[None]"

    def __init__(self, seed: int, first: Take, wording: Wording | None) -> None:
        super().__init__(seed, first, wording)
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
        self, request: Request, plan: Plan, synthesizer: Synthesizer, reader: Reader
    ) -> None:
        self._request, self._plan, self._reader = request, plan, reader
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
            for task in tasks:  # until it is asked, a cancelled one keeps its audio in a cycle
                with suppress(asyncio.CancelledError):
                    task.exception()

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
        wording = Wording(cue.piece, self._reader) if self._request.options.verify else None
        recording = Recording(self._plan.seed, self._plan.begin(cue), wording)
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
            if recording.is_heard or not await self._is_retaken(recording):
                return

    async def _is_retaken(self, recording: Recording) -> bool:
        hearing, counts = None, series()
        if recording.needs_hearing():
            assert self._engine.listener is not None and recording.wording is not None
            audio = join(recording.chunks).audio
            hearing = await self._engine.listener.hear(audio, recording.wording.spoken)
        if recording.offer(hearing):
            counts.retakes.inc(hearing is None)
            return True
        if recording.hearing is not None:
            counts.verified.inc()
            counts.retaken.inc(recording.count > 1)
            counts.in_doubt.inc(bool(recording.hearing.doubts))
        return False
