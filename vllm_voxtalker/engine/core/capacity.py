"""How much work one step can hold and still end in time, learnt from the steps that ran.

Work is counted in calls of the DiT for one request. The weights below need only be rough, as the
estimate corrects itself near the limit, where it matters.
"""

from collections import deque
from collections.abc import Collection

PATCH_WORK = 3  # both LMs, the local encoder and the VAE
PROMPT_TOKEN_WORK = 1 / 3
CALL_OVERHEAD = 4  # reading the DiT's weights, however few rows there are
# Two outputs can arrive together after a hitch, so no single step's time is trusted.
WINDOW_STEPS = 4
SMOOTHING = 0.25


def step_work(dit_calls: Collection[int], prompt_tokens: int = 0) -> float:
    """For a step whose requests each need so many calls."""
    rows = sum(dit_calls) + PATCH_WORK * len(dit_calls)
    return rows + CALL_OVERHEAD * max(dit_calls, default=0) + PROMPT_TOKEN_WORK * prompt_tokens


class Capacity:
    def __init__(self) -> None:
        self.work_per_second = 0.0
        self._steps: deque[tuple[float, float]] = deque(maxlen=WINDOW_STEPS)

    def record(self, work: float, seconds: float, allowed_seconds: float) -> None:
        self._steps.append((work, seconds))
        if len(self._steps) < WINDOW_STEPS:
            return
        work, seconds = (sum(column) / WINDOW_STEPS for column in zip(*self._steps, strict=True))
        # Part of a step's time is fixed, so from a short step the rate is too low, never too high.
        if 2 * seconds < allowed_seconds or not self.work_per_second:
            self.work_per_second = max(self.work_per_second, work / seconds)
        else:
            self.work_per_second += SMOOTHING * (work / seconds - self.work_per_second)
