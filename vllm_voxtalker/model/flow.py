"""The flow solver's fixed parts: its time steps, and its starting noise."""

import hashlib
import math
from itertools import accumulate

import torch
from torch import Tensor

from vllm_voxtalker.model.limits import MAX_FLOW_STEPS, MIN_FLOW_STEPS

_STEP_COUNTS = range(MIN_FLOW_STEPS, MAX_FLOW_STEPS + 1)


def dit_calls(steps: int) -> int:
    """The solver stands still for its first 4% of steps, at least one (CFG-Zero*)."""
    return steps - max(1, int((steps + 1) * 0.04))


_STARTS = dict(
    zip(_STEP_COUNTS, accumulate((dit_calls(n) + 1 for n in _STEP_COUNTS), initial=0), strict=False)
)


def first_step(steps: int) -> int:
    """Where a solve of `steps` steps starts in `schedules`."""
    return _STARTS[steps]


def schedules() -> tuple[Tensor, Tensor]:
    """The times and step sizes of every allowed solve, end to end. Each ends in a size of 0."""
    times, sizes = [], []
    for steps in _STEP_COUNTS:
        even = torch.linspace(1, 0, steps + 1, dtype=torch.float64)
        swayed = (2 * even + torch.cos(math.pi / 2 * even) - 1)[-dit_calls(steps) - 1 :]
        times.append(swayed)
        sizes.append(-swayed.diff(append=swayed[-1:]))
    return torch.cat(times), torch.cat(sizes).float()


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _mix(x: Tensor) -> Tensor:
    """SplitMix64's finaliser, on int64 that wraps around."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * _signed(factor)
    return x ^ ((x >> 31) & (2**33 - 1))


def stream_key(seed: int) -> int:
    """A seed, scrambled so that neighbouring seeds give unrelated noise."""
    digest = hashlib.blake2b((seed % 2**63).to_bytes(8, "little"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def noise(keys: Tensor, positions: Tensor, values: int) -> Tensor:
    """Standard normal [rows, values] in fp32, a function of each row's key and position alone."""
    counter = positions[:, None] * values + torch.arange(values, device=keys.device)
    bits = _mix(keys[:, None] + counter * _signed(0x9E3779B97F4A7C15))
    radius = (((bits >> 40) & 0xFFFFFF) + 1).float() / 2**24
    angle = ((bits >> 16) & 0xFFFFFF).float() * (2 * math.pi / 2**24)
    return torch.sqrt(-2 * radius.log()) * angle.cos()
