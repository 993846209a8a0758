"""The flow solver's fixed parts: its time steps, and the key of its starting noise."""

import hashlib
import math
from itertools import accumulate, product
from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_voxtalker.model.limits import MAX_FLOW_STEPS, MIN_FLOW_STEPS, SolverName

_STEP_COUNTS = range(MIN_FLOW_STEPS, MAX_FLOW_STEPS + 1)
_NEGLIGIBLE = 1e-30  # for a step that rounds to 0, which would end its solve


def dit_calls(steps: int) -> int:
    """The solver stands still for its first 4% of steps, at least one (CFG-Zero*)."""
    return steps - max(1, int((steps + 1) * 0.04))


def guided_calls(steps: int, cutoff_ratio: float) -> int:
    """How many of those calls have guidance: the first, and all within that share of the steps."""
    still = steps - dit_calls(steps)
    return min(steps, max(still + 1, int((steps + 1) * cutoff_ratio))) - still


_SOLVES = list(product(get_args(SolverName), _STEP_COUNTS))
_STARTS = dict(
    zip(_SOLVES, accumulate((dit_calls(n) + 1 for _, n in _SOLVES), initial=0), strict=False)
)


def first_step(steps: int, solver: SolverName = "euler") -> int:
    """Where a solve of `steps` steps starts in `schedules` and `extrapolations`."""
    return _STARTS[solver, steps]


def _sway(times: Tensor) -> Tensor:
    return times + (torch.cos(math.pi / 2 * times) - 1 + times)


def schedules(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The times and step sizes of every allowed solve, end to end. Each ends in a size of 0.

    Each operation rounds to `dtype`, in the reference's order and on its device. In bfloat16
    that moves the times, and the speech that users know was made with those.
    """
    grids = torch.zeros(len(_STEP_COUNTS), MAX_FLOW_STEPS + 1, dtype=dtype, device=device)
    for grid, steps in zip(grids, _STEP_COUNTS, strict=True):
        grid[: steps + 1] = torch.linspace(1, 0, steps + 1, dtype=dtype, device=device)
    grids = _sway(grids)
    times, sizes = grids.clone(), torch.zeros_like(grids, dtype=torch.float32)
    for step in range(MAX_FLOW_STEPS):
        size = times[:, step] - grids[:, step + 1]
        times[:, step + 1] = times[:, step] - size
        sizes[:, step] = size
    sizes = sizes.where(sizes != 0, _NEGLIGIBLE)
    spans = [(_STEP_COUNTS.index(steps), steps - dit_calls(steps), steps) for _, steps in _SOLVES]
    return (
        torch.cat([times[row, first : last + 1] for row, first, last in spans]),
        torch.cat([F.pad(sizes[row, first:last], (0, 1)) for row, first, last in spans]),
    )


def extrapolations(device: torch.device) -> Tensor:
    """For each step of `schedules`, how far its velocity is carried on from the step before.

    Adams-Bashforth takes it to the middle of the step, except in its first. The sizes here are
    exact, as the ratio of two that were rounded to bfloat16 has no bound.
    """
    factors = [torch.zeros(dit_calls(n) + 1, dtype=torch.float32, device="cpu") for _, n in _SOLVES]
    for factor, (solver, steps) in zip(factors, _SOLVES, strict=True):
        if solver == "ab2":
            times = _sway(torch.linspace(1, 0, steps + 1, dtype=torch.float64, device="cpu"))
            sizes = times[-len(factor) :].diff()
            factor[1:-1] = sizes[1:] / (2 * sizes[:-1])
    return torch.cat(factors).to(device)


def stream_key(seed: int) -> int:
    """A seed, scrambled so that neighbouring seeds give unrelated noise."""
    digest = hashlib.blake2b((seed % 2**63).to_bytes(8, "little"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
