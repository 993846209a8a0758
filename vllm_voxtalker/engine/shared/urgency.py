"""Who waits for a prompt's audio, which decides when the engine starts it."""

import math
from enum import IntEnum
from typing import Any

from vllm_voxtalker.settings import Settings

# Far below any priority that a caller of `LLM.generate` would choose.
_FIRST_PRIORITY = -(2**40)
_LONGEST_WAIT_MS = 10**7
# Four fifths of a patch. The rest is for bursts, and builds each listener a reserve.
DEFAULT_STEP_SECONDS = 0.128

NO_ROOM = "no room"  # the stop reason of a request that the engine turns away


class Urgency(IntEnum):
    """The most urgent comes first."""

    CONTINUING = 0  # a later piece, or a retake, for a listener who is hearing the stream
    OPENING = 1  # the first piece of a stream
    WHOLE_OPENING = 2  # the first piece of a reply that is sent only when it is whole
    BACKGROUND = 3  # that reply's other pieces, batches and offline work

    @property
    def is_newcomer(self) -> bool:
        """Only these are ever refused for want of room."""
        return self in (Urgency.OPENING, Urgency.WHOLE_OPENING)


def to_priority(urgency: Urgency, speed: float = 1, waited: float = 0) -> int:
    """vLLM's priority carries these to the engine core, which then sorts by urgency alone.

    `speed` is the listener's playback's, and `waited` the seconds spent in the front end's queues.
    """
    if urgency is Urgency.BACKGROUND:
        return 0
    waited_ms = min(round(1000 * waited), _LONGEST_WAIT_MS)
    return _FIRST_PRIORITY + 10_000 * waited_ms + 1000 * urgency + math.ceil(100 * speed)


def from_priority(priority: int) -> tuple[Urgency, float, float]:
    waited_ms, rest = divmod(priority - _FIRST_PRIORITY, 10_000)
    rank, percent = divmod(rest, 1000)
    if 0 <= waited_ms <= _LONGEST_WAIT_MS and rank < Urgency.BACKGROUND:
        return Urgency(rank), max(1, percent / 100), waited_ms / 1000
    return Urgency.BACKGROUND, 1, 0


def step_budget(config: Any) -> float | None:
    """How long a step may take, or None if anything is admitted: a CPU, or a GPU with no graphs,
    hardly keeps up with one listener."""
    keeps_up = config.device_config.device_type == "cuda" and not config.model_config.enforce_eager
    asked = Settings.from_additional_config(config.additional_config).max_step_seconds
    return asked or (DEFAULT_STEP_SECONDS if keeps_up else None)
