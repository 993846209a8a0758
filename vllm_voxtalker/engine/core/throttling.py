"""Which streams skip a step, so that steps stay short for the next new request.

A new request waits for about two steps. A client with audio buffered waits for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

# A longer step makes little more audio a second: its fixed cost is already spread thin.
QUICK_ROWS = 128
# Enough for `delivery` to go on merging a stream's patches.
BUFFERED_SECONDS = 1.5
# Of many more streams, this share is in a step. Under a half, none need be in two steps running,
# which spares the step that async scheduling would launch after its last.
RUNNING_SHARE = 0.4


class RunningStream(NamedTuple):
    buffered: float  # seconds of audio made beyond what its client has played
    is_in_flight: bool  # in the step before, which may turn out to have been its last


def throttled(running: Sequence[RunningStream], starting: int) -> list[int]:
    """Indices into `running`, which has the oldest first: finishing those frees their slots."""
    active = len(running) + starting
    surplus = active - max(QUICK_ROWS, round(RUNNING_SHARE * active))
    if surplus <= 0:
        return []
    able = [index for index, row in enumerate(running) if row.buffered > BUFFERED_SECONDS]
    return sorted(able, key=lambda index: running[index].is_in_flight)[-surplus:]
