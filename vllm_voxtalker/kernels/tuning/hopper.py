"""The plans worth timing for Hopper's own matmuls."""

from collections.abc import Iterator
from itertools import product

from triton import cdiv

from vllm_voxtalker.kernels.hopper import SHARED_BYTES
from vllm_voxtalker.kernels.hopper.matmuls import (
    LINE_BYTES,
    MOST_STAGES,
    fitted,
    shared_bytes,
    tile_count,
)
from vllm_voxtalker.kernels.plans import FewRows, ManyRows

# Of an SM's shared memory. What a program leaves lets the next kernels start beside it.
SHARES = (0.24, 0.36, 0.49, 0.62, 0.8, 1)
L2_BYTES_A_CYCLE = 45  # for each SM, while all of them read


def for_few_rows(rows: int, outputs: int, lines: int) -> Iterator[FewRows]:
    """`lines` is the length of a row of inputs."""
    down = cdiv(rows, 128)
    if down > 3:
        return
    rows = 8 * cdiv(rows, 8 * down)
    for columns, split in product((64, 128), (1, 2, 4, 8)):
        depth = 2 if rows <= 48 and lines % (2 * split) == 0 else 1
        if not 64 <= down * outputs // columns * split <= 400:
            continue
        steps = lines // (split * depth)
        counts = range(min(2, steps), min(steps, MOST_STAGES) + 1)
        plans = [FewRows("few_rows", rows, columns, split, depth, n, 0, True) for n in counts]
        fitting = ([p for p in plans if shared_bytes(p) <= s * SHARED_BYTES] for s in SHARES)
        for plan in {group[-1] for group in fitting if group}:
            yield plan
            if plan.stages < steps:
                yield plan._replace(prefetch=1)


def for_many_rows(
    rows: int, outputs: int, lines: int, gated: bool, rounds: bool, sms: int
) -> list[ManyRows]:
    def cycles(plan: ManyRows) -> float:
        """A guess, good enough to pass over the tiles that leave SMs idle."""
        m, n = plan.block_m, plan.block_n
        loaded = LINE_BYTES * ((m >> (plan.shared == "x")) + (n >> (plan.shared == "w")))
        waves = cdiv(tile_count(plan, rows, outputs), sms)
        finishing = (1 if plan.take_turns else waves) * m * n / 20
        return waves * (lines * max(m * n / 32, loaded / L2_BYTES_A_CYCLE) + 200) + finishing

    best = []
    layouts = (64, True, 256), (128, True, 192), (128, False, 256), (256, False, 192)
    for (m, take_turns, widest), shared in product(layouts, ("", "x", "w")):
        widths = range(32, widest + 1, 8 << gated << rounds)
        plans = (ManyRows("many_rows", m, n, 8, take_turns, shared) for n in widths)
        best += sorted(plans, key=cycles)[:2]
    best.sort(key=cycles)
    return [
        fitted(plan, gated, rounds) for plan in best[:12] if cycles(plan) < 1.3 * cycles(best[0])
    ]
