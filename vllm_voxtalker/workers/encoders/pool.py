"""Keeps the encoder processes running, and admits only the streams that they can keep ahead of."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.waiting import RoomQueue, as_newcomer
from vllm_voxtalker.workers.encoders.costs import Costs, Kind, kind_of
from vllm_voxtalker.workers.encoders.process import EncoderProcess, RemoteEncoder
from vllm_voxtalker.workers.supervisor import Supervisor

logger = logging.getLogger("vllm.voxtalker")

# The share of a process's time that keeping pace with playback may take. The rest is for getting
# ahead, and for errors in the measure.
_MOST_LOAD = 0.6
# Until a kind of stream has been measured, it counts as this many of the warm-up's costliest.
_CAUTION = 2
# A seat that had no work between two rounds stops counting, until it has some.
ROUND_SECONDS = 5.0
# A process that says nothing for so many rounds is killed.
SILENT_ROUNDS = 12
# The event loop resamples for this many streams. In a crowd, that would be a fifth of its work.
FEW_RESAMPLERS = 32
_FULL = "The server's audio encoders are full. Try again soon, or ask for pcm or wav at speed 1."


@dataclass(eq=False)
class Seat:
    """Room for one listener's streams."""

    kind: Kind
    has_worked: bool = True


class EncoderPool:
    _costs: Costs

    def __init__(self, size: int, max_wait_seconds: float) -> None:
        self._size = size
        self._supervisors: list[Supervisor[EncoderProcess]] = []
        self._admitted: Counter[Kind] = Counter()
        self._seats: set[Seat] = set()  # those that are counted
        self._queue = RoomQueue(max_wait_seconds, _FULL)
        self._resamplers = 0  # of cheap outputs, wherever they run

    @property
    def processes(self) -> list[EncoderProcess]:
        return [supervisor.process for supervisor in self._supervisors]

    async def start(self) -> None:
        """Returns when every process is warm. They end with the event loop, or with `close`."""
        self._supervisors = [
            Supervisor("An encoder process", EncoderProcess, self._queue.look_again)
            for _ in range(self._size)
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

    @asynccontextmanager
    async def admit(self, output: Output) -> AsyncIterator[Seat | None]:
        """The first of a newcomer's waits. A cheap output needs no seat."""
        with as_newcomer():
            if output.is_cheap:
                yield None
                return
            seat = Seat(kind_of(output))
            await self._queue.wait(partial(self._has_room, seat.kind))
            self._count_seat(seat)
            try:
                yield seat
            finally:
                self._free(seat)

    @contextmanager
    def assign(self, output: Output) -> Iterator[bool]:
        """Whether a process should encode this stream. A cheap one never waits for room there."""
        # A lone process shares its cores with the loop, and then handing over gains nothing.
        if not output.is_cheap or output.rate == output.source_rate or self._size == 1:
            yield not output.is_cheap
            return
        self._resamplers += 1
        try:
            yield self._resamplers > FEW_RESAMPLERS and self._has_room(kind_of(output))
        finally:
            self._resamplers -= 1

    def open(self, output: Output, *, is_whole: bool, seat: Seat | None = None) -> RemoteEncoder:
        """Call it before the first audio is made, and the codec starts in the meantime."""

        def rank(process: EncoderProcess) -> tuple[bool, bool, float]:
            load = self._costs.load(process.kinds.items())
            return process.ended.is_set(), not process.is_answering, load

        report_work = partial(self._count_work, seat)
        return RemoteEncoder(min(self.processes, key=rank), output, is_whole, report_work)

    def make_round(self) -> None:
        """Neither clients that have stopped, nor a process that has, may keep others waiting."""
        for seat in list(self._seats):
            if not seat.has_worked:
                self._free(seat)
            seat.has_worked = False
        for process in self.processes:
            process.begin_round()
            if process.silent_rounds > SILENT_ROUNDS:
                process.kill()

    def _has_room(self, kind: Kind) -> bool:
        ready = sum(process.is_answering for process in self.processes)
        if not self._admitted.total():  # or a cost that a pause had raised could never fall
            return ready > 0
        return self._costs.load([*self._admitted.items(), (kind, 1)]) <= _MOST_LOAD * ready

    def _count_work(self, seat: Seat | None, output: Output, work: float, seconds: float) -> None:
        self._costs.count(kind_of(output), work, seconds)
        if seat is not None and not seat.has_worked:
            self._count_seat(seat)
        self._queue.look_again()

    def _count_seat(self, seat: Seat) -> None:
        self._admitted[seat.kind] += seat not in self._seats
        self._seats.add(seat)
        seat.has_worked = True

    def _free(self, seat: Seat) -> None:
        self._admitted[seat.kind] -= seat in self._seats
        self._seats.discard(seat)
        self._queue.look_again()

    async def _make_rounds(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            self.make_round()
