"""The model's defaults, and the bounds on what it is asked for."""

from typing import Literal

DEFAULT_GUIDANCE = 2.0
MAX_GUIDANCE = 10.0

SolverName = Literal["euler", "ab2"]  # the reference's, and second-order Adams-Bashforth
DEFAULT_FLOW_STEPS = 10
MIN_FLOW_STEPS = 2  # the solver skips its first step, so one step would return noise
MAX_FLOW_STEPS = 50

MIN_PATCHES = 4  # the stop head is ignored before this patch
MAX_PATCHES = 4096
PATCHES_PER_TOKEN = 6  # a take with this many has run away

MIN_CLIP_SECONDS = 0.4  # fills the three patches that lead in to a continuation
MAX_CLIP_SECONDS = 60.0
MAX_RECORDING_SECONDS = 300.0  # of an upload, from which a clip is cut


def patch_cap(text_tokens: int) -> int:
    """Where a take that never stops is cut. A clip's transcript doesn't count as text."""
    return min(PATCHES_PER_TOKEN * text_tokens + 10, MAX_PATCHES)
