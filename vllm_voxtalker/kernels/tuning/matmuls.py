"""Plans for a transformer layer's four matmuls.

Each matmul's candidates are timed alone first. The best few are then timed within whole layers,
where kernels overlap and weights are fetched ahead, and that decides. With few rows, a matmul's
time depends most on what shares an SM with it, so there many are tried, twice over.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import torch

from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import attend
from vllm_voxtalker.kernels.launch import architecture, overlap, sm_count
from vllm_voxtalker.kernels.linear import (
    Rows,
    add_attended,
    gate_rounded_kernels,
    gate_rounded_torch,
    linear_torch,
    run_plan,
)
from vllm_voxtalker.kernels.matrix import Matrix
from vllm_voxtalker.kernels.plans import (
    LIBRARY,
    ROW_CLASSES,
    SHARED_BYTES,
    AnyPlan,
    FewRows,
    SplitK,
    fitted_split_k,
    shape_key,
)
from vllm_voxtalker.kernels.rowwise import FP8, Rounded
from vllm_voxtalker.kernels.tables import Table
from vllm_voxtalker.kernels.tuning import hopper
from vllm_voxtalker.kernels.tuning.timing import graph_ms

CARD = torch.device("cuda", 0)
LOCAL_HIDDEN = 1024
MOST_SPLIT_ROWS = 128
LAYERS = 8  # their weights together are more than the L2 cache holds
FINALISTS, FINALISTS_WITH_FEW_ROWS, FEW_ROWS = 6, 24, 24
# Each new plan is one more kernel to compile at start, so it has to earn its place.
WORTHWHILE_GAIN = 0.995


@dataclass(frozen=True)
class MatmulCase:
    outputs: int
    inputs: int
    use: str  # "qkv", "gate" or "add"
    fp8: bool

    def candidates(self, rows: int) -> Iterator[AnyPlan]:
        lines = self.inputs // (128 if self.fp8 else 64)
        if architecture(CARD) != 90:
            yield LIBRARY
            yield from self._split_k(rows)
            return
        yield from hopper.for_few_rows(rows, self.outputs, lines)
        if rows <= FEW_ROWS:
            yield from (plan for plan in self._split_k(rows) if plan.staged)
        if rows > 256:
            yield LIBRARY
        if rows >= 96:
            gated = self.use == "gate"
            yield from hopper.for_many_rows(
                rows, self.outputs, lines, gated, gated and self.fp8, sm_count(CARD)
            )

    def _split_k(self, rows: int) -> Iterator[SplitK]:
        """Each reads `x` anew for every tile of outputs, so they are only for few rows."""
        if rows > MOST_SPLIT_ROWS:
            return
        stagings = (False, True) if overlap(CARD)["OVERLAP"] else (False,)
        groups = {min(most, -(-rows // 8)) for most in (2, 3, 4)}
        for layout in product((1, 2, 4), groups, (4, 8, 16), stagings):
            plan = fitted_split_k(*layout, self.inputs, FP8 if self.fp8 else torch.bfloat16)
            if plan.shared_bytes <= SHARED_BYTES and (plan.tiles == 1 or plan.warps < 16):
                yield plan

    def variant(self, plan: AnyPlan) -> tuple[Any, ...]:
        """Plans with the same value compile to the same kernel."""
        if isinstance(plan, FewRows):
            return self.use, self.fp8, plan._replace(stages=0, prefetch=0, early=True)
        return self.use, self.fp8, (self.inputs, plan) if isinstance(plan, SplitK) else plan

    def error(self, plan: AnyPlan, rows: int = 100) -> float:
        x, matrix = _activations(rows, self.inputs), _matrices(self, 1)[0]
        stream = x.new_zeros(rows, self.outputs) if self.use == "add" else None
        got = _run(plan, x, matrix, stream)
        return error_of(got, x, matrix)

    def alone(self, plan: AnyPlan, rows: int) -> None:
        stream = _activations(rows, self.outputs, "stream") if self.use == "add" else None
        for matrix in _matrices(self):
            _run(plan, _activations(rows, self.inputs), matrix, stream)


def error_of(got: Rows, x: torch.Tensor, matrix: Matrix) -> float:
    """Relative, and without what rounding to FP8 has to cost. Two results that are both rounded
    can't be compared: the least difference between them flips whole steps."""
    wanted = linear_torch(x, matrix).float()

    def squared(rows: Rows) -> float:
        values = rows.restored() if isinstance(rows, Rounded) else rows
        return float((values - wanted).square().sum() / wanted.square().sum())

    rounding = squared(gate_rounded_torch(x, matrix)) if isinstance(got, Rounded) else 0
    return abs(squared(got) - rounding) ** 0.5


def _run(
    plan: AnyPlan, x: torch.Tensor, matrix: Matrix, add_to: torch.Tensor | None = None
) -> Rows:
    if matrix.gated and matrix.is_all_fp8:
        return gate_rounded_kernels(x, matrix, plan)
    return run_plan(plan, x, matrix, add_to)


@lru_cache(16)
def _activations(rows: int, width: int, use: str = "input") -> torch.Tensor:
    return torch.randn(rows, width, device="cuda").bfloat16()


@lru_cache(4)
def _matrices(case: MatmulCase, count: int = LAYERS) -> list[Matrix]:
    weight = (torch.randn(case.outputs, case.inputs, device="cuda") / 64).bfloat16()
    matrix = Matrix(weight, None if case.use == "add" else 1e-5, case.use == "gate")
    matrix = matrix.in_fp8() if case.fp8 else matrix
    return [replace(matrix, weight=matrix.weight.clone()) for _ in range(count)]


def layers(fp8: bool) -> Iterator[tuple[list[MatmulCase], list[int]]]:
    """The DiT's and local encoder's layer, then the LMs'; each with its row classes."""
    for hidden, ffn, most_rows in ((LOCAL_HIDDEN, 4096, 5632), (2048, 6144, 2048)):
        shapes = (2560, hidden), (hidden, 2048), (2 * ffn, hidden), (hidden, ffn)
        roles = "qkv", "add", "gate", "add"
        matmuls = [MatmulCase(*shape, use, fp8) for shape, use in zip(shapes, roles, strict=True)]
        yield matmuls, [rows for rows in ROW_CLASSES if rows <= most_rows]


def _run_layers(matmuls: Sequence[MatmulCase], plans: Sequence[AnyPlan], rows: int) -> None:
    # The DiT's sequences have 11, and its attention stands in for the LMs' too. The rows must fill
    # their class, or a tile that is too short for it would seem as good.
    length = 11 if matmuls[0].inputs == LOCAL_HIDDEN and rows % 11 <= 2 else 8
    sequences = rows // length
    stream = _activations(length * sequences, matmuls[0].inputs).clone()
    for qkv, out, gate, down in zip(*map(_matrices, matmuls), strict=True):
        heads = run_plan(plans[0], stream, qkv).view(sequences, length, -1)
        attending = Sequences(heads, _rope(), 16, range(length))
        if matmuls[0].inputs == LOCAL_HIDDEN:
            add_attended(attending, out, stream, plans[1])
        else:
            run_plan(plans[1], attend(*attending), out, stream)
        run_plan(plans[3], _run(plans[2], stream, gate), down, stream)


@lru_cache(1)
def _rope() -> torch.Tensor:
    return torch.rand(16, 128, device="cuda")


def _finalists(case: MatmulCase, rows: int, usable: set[Any]) -> list[AnyPlan]:
    times = {
        plan: graph_ms(partial(case.alone, plan, rows), 3)
        for plan in case.candidates(rows)
        if case.variant(plan) in usable
    }
    count = FINALISTS_WITH_FEW_ROWS if rows <= FEW_ROWS else FINALISTS
    ranked = sorted(times, key=times.__getitem__)[:count]
    return [*ranked, *(p._replace(early=False) for p in ranked if isinstance(p, FewRows))]


def tune(
    matmuls: list[MatmulCase], sizes: list[int], usable: set[Any], tick: Callable[[], object]
) -> Table:
    chosen: list[list[Any]] = [[] for _ in matmuls]
    for rows in sizes:
        finalists = [_finalists(case, rows, usable) for case in matmuls]
        plans = [ranked[0] for ranked in finalists]
        for i in [*range(len(matmuls))] * (2 if rows <= FEW_ROWS else 1):
            earlier = [plan for _, plan in chosen[i][-1:]]
            times = {
                plan: graph_ms(
                    partial(_run_layers, matmuls, [*plans[:i], plan, *plans[i + 1 :]], rows)
                )
                for plan in {*finalists[i], *earlier}
            }
            plans[i] = min(times, key=times.__getitem__)
            if earlier and times[plans[i]] > WORTHWHILE_GAIN * times[earlier[0]]:
                plans[i] = earlier[0]
        for plan, so_far in zip(plans, chosen, strict=True):
            if so_far and so_far[-1][1] == plan:
                so_far.pop()
            so_far.append([rows, plan])
        tick()
    keys = [shape_key(_matrices(case)[0].weight) for case in matmuls]
    return dict(zip(keys, chosen, strict=True))
