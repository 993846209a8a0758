"""Who sits out a step, so that steps stay short for the next newcomer.

A newcomer waits for about two steps. A listener with audio in hand waits for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

# A longer step makes little more audio a second: its fixed cost is already spread thin.
QUICK_ROWS = 128
# Enough for `delivery` to go on merging a stream's patches.
IN_HAND_SECONDS = 1.5
# Past this share of the slots, steps grow again, since only finishing sooner makes room.
CROWDED = 7 / 8


class Row(NamedTuple):
    in_hand: float  # seconds of audio made beyond what its listener has played
    is_in_flight: bool  # in the step before, which may turn out to have been its last


def resting(running: Sequence[Row], starting: int, slots: int) -> list[int]:
    """Indices into `running`, which has the oldest first: finishing those frees their slots."""
    active = len(running) + starting
    crowding = max(0, active / slots - CROWDED) / (1 - CROWDED)
    surplus = round((active - QUICK_ROWS) * (1 - crowding))
    if surplus <= 0:
        return []
    able = [index for index, row in enumerate(running) if row.in_hand > IN_HAND_SECONDS]
    return sorted(able, key=lambda index: running[index].is_in_flight)[-surplus:]
