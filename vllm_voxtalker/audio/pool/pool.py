"""Keeps the encoder processes running, and admits only the streams that they can keep ahead of."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vllm_voxtalker.audio.pool.costs import Costs, Kind, kind_of
from vllm_voxtalker.audio.pool.process import EncoderProcess, RemoteEncoder
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.errors import OverloadedError

logger = logging.getLogger("vllm.voxtalker")

# The share of a process's time that keeping pace with playback may take. The rest is for getting
# ahead, and for errors in the measure.
_MOST_LOAD = 0.6
# Until a kind of stream has been measured, it counts as this many of the warm-up's costliest.
_CAUTION = 2
_RETRY_SECONDS = 1


class EncoderPool:
    _costs: Costs

    def __init__(self, size: int, max_wait_seconds: float) -> None:
        self._size = size
        self._max_wait_seconds = max_wait_seconds
        self.processes: list[EncoderProcess] = []
        self._keepers: list[asyncio.Task[None]] = []
        self._admitted: Counter[Kind] = Counter()
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    async def start(self) -> None:
        """Returns when every process is warm. They end with the event loop, or with `close`."""
        self.processes = [EncoderProcess() for _ in range(self._size)]
        for process in self.processes:
            await process.start()
        costs = []
        for process in self.processes:
            if (cost := await process.ready) is None:
                raise RuntimeError("An encoder process did not start; the log above says why.")
            costs.append(cost)
        self._costs = Costs(_CAUTION * min(costs))
        self._keepers = [asyncio.create_task(self._keep(index)) for index in range(self._size)]
        logger.info("Encoder processes: %d.", self._size)

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        for process in self.processes:
            process.close()
            await asyncio.to_thread(process.child.wait)

    @asynccontextmanager
    async def admit(self, output: Output) -> AsyncIterator[None]:
        """Holds room for one listener's streams. Newcomers wait for it in turn."""
        if output.is_cheap:
            yield
            return
        kind = kind_of(output)
        try:
            async with asyncio.timeout(self._max_wait_seconds), self._queue:
                while not self._has_room(kind):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise OverloadedError(
                "The server's audio encoders are full. Try again soon, or ask for pcm or wav at "
                "speed 1."
            ) from None
        self._admitted[kind] += 1
        try:
            yield
        finally:
            self._admitted[kind] -= 1
            self._changed.set()

    def open(self, output: Output, *, is_whole: bool) -> RemoteEncoder:
        """Call it before the first audio is made, and the codec starts in the meantime."""

        def rank(process: EncoderProcess) -> tuple[bool, bool, float]:
            load = self._costs.load(process.kinds.items())
            return process.ended.is_set(), not process.is_ready, load

        return RemoteEncoder(min(self.processes, key=rank), output, is_whole, self._count_work)

    def _has_room(self, kind: Kind) -> bool:
        ready = sum(process.is_ready for process in self.processes)
        if not self._admitted.total():  # or a cost that a pause had raised could never fall
            return ready > 0
        return self._costs.load([*self._admitted.items(), (kind, 1)]) <= _MOST_LOAD * ready

    def _count_work(self, output: Output, work: float, seconds: float) -> None:
        self._costs.count(kind_of(output), work, seconds)
        self._changed.set()

    async def _keep(self, index: int) -> None:
        try:
            while True:
                process = self.processes[index]
                await process.ended.wait()
                status = await asyncio.to_thread(process.child.wait)
                logger.error("An encoder process ended with status %d, and is replaced.", status)
                if process.ready.result() is None:
                    await asyncio.sleep(_RETRY_SECONDS)
                self.processes[index] = await _start_another()
                await asyncio.wait([self.processes[index].ready])
                self._changed.set()
        finally:
            self.processes[index].close()


async def _start_another() -> EncoderProcess:
    while True:
        try:
            await (process := EncoderProcess()).start()
            return process
        except OSError as error:
            logger.error("An encoder process could not be started: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
