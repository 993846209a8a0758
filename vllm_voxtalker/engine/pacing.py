"""Schedules each step as late as is safe, so that a newcomer waits one step less.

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
    def __init__(self) -> None:
        self.step_seconds = 0.0
        self._spare: deque[float] = deque([0.0], maxlen=4)
        self._last = time.monotonic(), time.thread_time()
        self._resume_at = 0.0

    def step_done(self, another_is_running: bool) -> None:
        (then, busy_then), (now, busy) = self._last, (time.monotonic(), time.thread_time())
        self._last = now, busy
        self.step_seconds = now - then
        self._spare.append(self.step_seconds - (busy - busy_then) if another_is_running else 0.0)
        self._resume_at = now + SHARE * min(self._spare) - MARGIN_SECONDS

    def pause(self) -> None:
        if (seconds := self._resume_at - time.monotonic()) > 0:
            time.sleep(seconds)
