"""Keeps clients that send without pause to a small share of the event loop.

Yielding is not enough: a loop that is always busy looks full, and turns new requests away.
"""

import asyncio
import time

# One client may take this share for good, which is hundreds of messages a second.
FREE_SHARE = 0.02
BURST_SECONDS = 0.01
# All who want more get this share between them.
FLOODS_SHARE = 0.2
_PASS_SECONDS = 0.001
_TRANSPORT_SECONDS = 20e-6  # about what a message has cost before it reaches us


class LoopShare:
    """One client's."""

    def __init__(self, throttle: asyncio.Lock) -> None:
        """All clients have the same `throttle`, and so wait one after another."""
        self._throttle = throttle
        self._owed = self._since_pass = 0.0
        self._counted_at = time.monotonic()

    async def spend(self, seconds: float) -> None:
        """Count one message's work. A client within its share is hardly ever held up."""
        seconds += _TRANSPORT_SECONDS
        self._owed = max(0, self._owed - FREE_SHARE * (time.monotonic() - self._counted_at))
        self._owed += seconds
        self._since_pass += seconds
        if self._owed > BURST_SECONDS:
            async with self._throttle:
                await asyncio.sleep(self._owed * (1 / FLOODS_SHARE - 1))
            self._owed = self._since_pass = 0
        elif self._since_pass > _PASS_SECONDS:
            self._since_pass = 0
            await asyncio.sleep(0)
        self._counted_at = time.monotonic()  # being held up earns nothing
