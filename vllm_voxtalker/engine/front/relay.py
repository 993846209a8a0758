"""One event loop relays all audio. This takes on only the streams that it can keep ahead of."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vllm_voxtalker.engine.front.turns import Turns
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.errors import OverloadedError

# The share of the loop that keeping pace with playback may take. It is low because a young
# stream comes a patch at a time, which costs several times the average.
MOST_LOAD = 0.4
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
        self._wait_seconds = wait_seconds
        self._streams = 0
        self.turns = Turns()
        self._windows: deque[tuple[float, float, float]] = deque(maxlen=REMEMBERED_WINDOWS)
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._open_window(time.monotonic())

    @asynccontextmanager
    async def hold(self, urgency: Urgency) -> AsyncIterator[None]:
        """A place for one take. Only newcomers wait for it, and background work needs none."""
        is_full = self._queue.locked() or self._streams >= self.most_streams
        if urgency.is_newcomer and is_full and self._wait_seconds:
            await self._wait_for_room()
        places = int(urgency is not Urgency.BACKGROUND)
        self._streams += places
        try:
            yield
        finally:
            self._streams -= places
            self._changed.set()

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
        self._changed.set()
        self._open_window(now)

    def _open_window(self, now: float) -> None:
        self._window_began, self._cpu_at_window = now, time.thread_time()
        self._relayed = self.turns.busy_seconds = 0.0

    async def _wait_for_room(self) -> None:
        try:
            async with asyncio.timeout(self._wait_seconds), self._queue:
                while self._streams >= self.most_streams:
                    self._changed.clear()
                    await self._changed.wait()
                await asyncio.sleep(SPACING_SECONDS)
        except TimeoutError:
            raise OverloadedError(_FULL) from None
