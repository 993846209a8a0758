"""A step's chunks all arrive at once. Those after a stream's first go on a few in each pass of
the event loop, so that new requests and first chunks don't queue behind them."""

import asyncio
import heapq
import itertools
import time

# A listener with less than this left to play waits for nobody.
URGENT_SECONDS = 0.1
# One more goes in a pass for every so many who wait. With one a pass, a loop that also reads
# sockets would leave finished streams holding their places, and turn newcomers away.
WAITING_FOR_EACH = 8
MOST_IN_A_PASS = 8


class Turns:
    """Whoever would run dry first goes first. A busy loop thus delays those who can spare it, and
    vLLM merges their chunks meanwhile, which lightens the load."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self.busy_seconds = 0.0  # for which anyone has waited
        self._counted_until = 0.0

    async def take(self, plays_until: float) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._counted_until = time.monotonic()
            loop.call_soon(self._give, loop)
        turn = loop.create_future()
        heapq.heappush(self._waiting, (plays_until, next(self._arrivals), turn))
        await turn

    def _give(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        self.busy_seconds += now - self._counted_until
        self._counted_until = now
        share = min(1 + len(self._waiting) // WAITING_FOR_EACH, MOST_IN_A_PASS)
        for given in itertools.count(1):
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                turn.set_result(None)
            if not self._waiting:
                return
            if given >= share and self._waiting[0][0] > now + URGENT_SECONDS:
                loop.call_soon(self._give, loop)
                return
