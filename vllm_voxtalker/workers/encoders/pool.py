"""Keeps the encoder processes running, and says how full they are."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.workers.encoders.process import (
    Costs,
    EncoderProcess,
    Kind,
    RemoteEncoder,
    kind_of,
)
from vllm_voxtalker.workers.supervisor import Supervisor

logger = logging.getLogger("vllm.voxtalker")

# The share of a process's time that keeping pace with playback may take. The rest is for getting
# ahead, and for errors in the measure.
_MOST_LOAD = 0.6
# Until a kind of stream has been measured, it counts as this many of the warm-up's costliest.
_CAUTION = 2
# A stream that had no work between two rounds stops counting, until it has some.
ROUND_SECONDS = 5.0
# A process that says nothing for so many rounds is killed.
SILENT_ROUNDS = 12
# The event loop resamples for this many streams. Handing a patch over costs it a third as much.
FEW_RESAMPLERS = 8


class EncoderPool:
    _costs: Costs

    def __init__(self, size: int) -> None:
        self._size = size
        self._supervisors: list[Supervisor[EncoderProcess]] = []
        self._expected: dict[Hashable, Kind] = {}
        self._expected_kinds: Counter[Kind] = Counter()
        self.busy_seconds = 0.0  # of the average process, since the start
        self._resamplers = 0  # of cheap outputs, wherever they run

    @property
    def processes(self) -> list[EncoderProcess]:
        return [supervisor.process for supervisor in self._supervisors]

    async def start(self) -> None:
        """Returns when every process is warm. They end with the event loop, or with `close`."""
        self._supervisors = [
            Supervisor("An encoder process", EncoderProcess) for _ in range(self._size)
        ]
        if any(await asyncio.gather(*(supervisor.start() for supervisor in self._supervisors))):
            raise RuntimeError("An encoder process did not start; the log above says why.")
        self._costs = Costs(_CAUTION * min(one.greeting.result().number for one in self.processes))
        self._rounds = asyncio.create_task(self._make_rounds())
        logger.info("Encoder processes: %d.", self._size)

    async def close(self) -> None:
        self._rounds.cancel()
        for supervisor in self._supervisors:
            await supervisor.close()

    @property
    def load(self) -> float:
        """At 1, the processes can only just keep their streams ahead of playback.

        Batches don't count, as they have no pace to keep and give way to streams.
        """
        ready = sum(process.is_answering for process in self.processes)
        counts = self._expected_kinds, *(process.kinds for process in self.processes)
        work = sum(self._costs.load(kinds.items()) for kinds in counts)
        return work / (_MOST_LOAD * ready) if ready else math.inf

    def expect(self, owner: Hashable, output: Output) -> None:
        """Counts a stream that is yet to be opened, or a burst would all pass the gate."""
        if not output.is_cheap:
            self._expected[owner] = kind = kind_of(output)
            self._expected_kinds[kind] += 1

    def stop_expecting(self, owner: Hashable) -> None:
        if kind := self._expected.pop(owner, None):
            self._expected_kinds[kind] -= 1

    @contextmanager
    def assign(self, output: Output) -> Iterator[bool]:
        """Whether a process should encode this stream. A cheap one never waits for one."""
        # A lone process shares its cores with the loop, and then handing over gains nothing.
        if not output.is_cheap or output.rate == output.source_rate or self._size == 1:
            yield not output.is_cheap
            return
        self._resamplers += 1
        try:
            yield self._resamplers > FEW_RESAMPLERS and self.load < 1
        finally:
            self._resamplers -= 1

    def open(self, output: Output, *, is_whole: bool, is_batch: bool = False) -> RemoteEncoder:
        """Call it before the first audio is made, and the codec starts in the meantime."""

        def rank(process: EncoderProcess) -> tuple[bool, bool, float]:
            load = self._costs.load((process.kinds + process.batch_kinds).items())
            return process.ended.is_set(), not process.is_answering, load

        process = min(self.processes, key=rank)
        return RemoteEncoder(process, output, is_whole, is_batch, self._count_work)

    def make_round(self) -> None:
        """Neither clients that have stopped, nor a process that has, may keep others waiting."""
        for process in self.processes:
            process.begin_round()
            if process.silent_rounds > SILENT_ROUNDS:
                process.kill()

    def _count_work(self, output: Output, work: float, seconds: float) -> None:
        self._costs.count(kind_of(output), work, seconds)
        self.busy_seconds += work / self._size

    async def _make_rounds(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            self.make_round()
