"""Schedules each step as late as is safe, so that a new request waits one step less.

With async scheduling, vLLM fixes the batch after next as soon as a step's output is in, a whole
step before the GPU needs it. A request that arrives just then would wait for three steps.
"""

import time
from collections import deque

# Of the time that the engine's thread has to spare in a step, this much is spent before
# scheduling. The spare time includes the pause, so a pause that starves the GPU shrinks by itself.
SHARE = 0.75
MARGIN_SECONDS = 0.002


class Pacer:
    """The engine's loop is: output arrives, output handled, pause, next step launched, wait."""

    def __init__(self) -> None:
        self.step_seconds = 0.0
        self._spare: deque[float] = deque([0.0], maxlen=4)
        self._arrived = self._resume_at = time.monotonic()
        self._busy = 0.0

    def output_handled(self, arrived: float, now: float, may_pause: bool) -> None:
        self.step_seconds, self._arrived = arrived - self._arrived, arrived
        self._spare.append(self.step_seconds - self._busy if may_pause else 0.0)
        self._busy = now - arrived
        self._resume_at = now + max(0.0, SHARE * min(self._spare) - MARGIN_SECONDS)

    def pause(self) -> None:
        if (seconds := self._resume_at - time.monotonic()) > 0:
            time.sleep(seconds)

    def launched(self, now: float) -> None:
        self._busy += now - self._resume_at
