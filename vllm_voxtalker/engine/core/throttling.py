"""Which streams skip a step, so that steps stay short for the next new request.

A new request waits for about two steps. A client with audio buffered waits for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

# A longer step makes no more audio a second: its fixed cost is already spread thin.
QUICK_ROWS = 128
# Enough for `delivery` to go on merging a stream's patches.
BUFFERED_SECONDS = 1.5


class RunningStream(NamedTuple):
    buffered: float  # seconds of audio made beyond what its client has played
    is_in_flight: bool  # in the step before, which may turn out to have been its last


def throttled(running: Sequence[RunningStream], starting: int) -> list[int]:
    """Indices into `running`, which has the oldest first: finishing those frees their slots."""
    surplus = len(running) + starting - QUICK_ROWS
    if surplus <= 0:
        return []
    able = [index for index, row in enumerate(running) if row.buffered > BUFFERED_SECONDS]
    return sorted(able, key=lambda index: running[index].is_in_flight)[-surplus:]
