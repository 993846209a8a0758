"""One event loop relays all audio. This takes on only the streams that it can keep ahead of."""

import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vllm_voxtalker.engine.front.batches import batch_slot
from vllm_voxtalker.engine.front.turns import Turns
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.waiting import RoomQueue, waited

# The share of the loop that keeping pace with playback may take. The rest is for young
# streams, which come a patch at a time and so cost several times the average.
MOST_LOAD = 0.6
FEWEST_STREAMS = 32
WINDOW_SECONDS = 0.25
REMEMBERED_WINDOWS = 16  # audio comes in bursts
# Between those who have waited. Streams that start together are all young, and costly, together.
SPACING_SECONDS = 0.003
IDLE_SECONDS = 1.0  # a window this long had little audio, whatever else the loop did
_FULL = "The server can relay no more streams in time. Try again soon, or on another replica."


class Relay:
    def __init__(self, wait_seconds: float | None) -> None:
        """With no `wait_seconds`, every stream is taken on."""
        self.most_streams = math.inf
        self._is_limited = wait_seconds is not None
        self._streams = 0
        self.turns = Turns()
        self._windows: deque[tuple[float, float, float]] = deque(maxlen=REMEMBERED_WINDOWS)
        self._queue = RoomQueue(wait_seconds or 0, _FULL, SPACING_SECONDS)
        self._open_window(time.monotonic())

    @asynccontextmanager
    async def hold(self, urgency: Urgency) -> AsyncIterator[float]:
        """A place for one take, and how much of its deadline a newcomer has used to get it.

        Only newcomers wait for one. Background work needs none, but a batch's needs its turn.
        """
        if urgency is Urgency.BACKGROUND:
            async with batch_slot():
                yield 0
            return
        # The queue can be slower than arrivals, so it would never drain if they all joined it.
        if urgency.is_newcomer and self._is_limited and self._streams >= self.most_streams:
            await self._queue.wait(lambda: self._streams < self.most_streams)
        self._streams += 1
        try:
            yield waited() if urgency.is_newcomer else 0
        finally:
            self._streams -= 1
            self._queue.look_again()

    def count(self, playing_seconds: float) -> None:
        """Told of all audio, from which it learns what the loop can relay."""
        self._relayed += playing_seconds
        now = time.monotonic()
        if (elapsed := now - self._window_began) < WINDOW_SECONDS:
            return
        # Where the loop has to wait for a core, its CPU time is too low, but turns take longer.
        busy = min(elapsed, max(time.thread_time() - self._cpu_at_window, self.turns.busy_seconds))
        if elapsed > IDLE_SECONDS:
            self._windows.clear()
            self.most_streams = math.inf
        else:
            self._windows.append((self._relayed, busy, elapsed))
            relayed, busy, elapsed = map(sum, zip(*self._windows, strict=True))
            is_telling = busy >= MOST_LOAD * elapsed
            most = MOST_LOAD * relayed / busy if is_telling else math.inf
            self.most_streams = max(FEWEST_STREAMS, most)
        self._queue.look_again()
        self._open_window(now)

    def _open_window(self, now: float) -> None:
        self._window_began, self._cpu_at_window = now, time.thread_time()
        self._relayed = self.turns.busy_seconds = 0.0
