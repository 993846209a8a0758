"""What the API workers and the scheduler tell each other, and the measure of work that they share.

Work is counted in calls of the DiT for one request.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from vllm_voxtalker.model.flow import dit_calls
from vllm_voxtalker.settings import Settings

# Far below any priority that a caller of `LLM.generate` would choose.
_FIRST_PRIORITY = -(2**40)
# Four fifths of a patch. The rest is for bursts, and builds each player's buffer.
DEFAULT_STEP_SECONDS = 0.128
PATCH_WORK = 3  # both LMs, the local encoder and the VAE

NO_CAPACITY = "no capacity"  # the stop reason of a request that the engine turns away
GPU_FULL = "The GPU has no capacity for another stream. Try again soon, or on another replica."


class Urgency(IntEnum):
    """Who waits for a take's audio, which decides when the engine starts it."""

    CONTINUING = 0  # a later piece, or a retake, of a stream that is playing
    OPENING = 1  # the first piece of a stream
    WHOLE_OPENING = 2  # the first piece of a reply that is sent only when it is whole
    BACKGROUND = 3  # that reply's other pieces, batches and offline work

    @property
    def is_opening(self) -> bool:
        """Only these are ever refused for want of capacity."""
        return self in (Urgency.OPENING, Urgency.WHOLE_OPENING)

    @property
    def priority(self) -> int:
        return _FIRST_PRIORITY + self

    @classmethod
    def of(cls, priority: int) -> "Urgency | None":
        """None for a request that no server of ours sent."""
        rank = priority - _FIRST_PRIORITY
        return cls(rank) if 0 <= rank < len(cls) else None


class EngineCapacity(NamedTuple):
    """It travels in an output's `kv_transfer_params`, for which this model has no other use.

    Work is zero until the engine has measured it, or if it admits by slots alone.
    """

    slots: int
    work_in_a_step: float = 0
    work_per_second: float = 0


def patch_work(flow_steps: int) -> int:
    return dit_calls(flow_steps) + PATCH_WORK


def step_budget(config: Any) -> float | None:
    """How long a step may take, or None if anything is admitted: a CPU, or a GPU with no graphs,
    hardly keeps up with one player."""
    keeps_up = config.device_config.device_type == "cuda" and not config.model_config.enforce_eager
    asked = Settings.from_additional_config(config.additional_config).max_step_seconds
    return asked or (DEFAULT_STEP_SECONDS if keeps_up else None)
