"""Launches the two matmuls of this folder, each by its kind of plan."""

import struct
from functools import cache
from typing import Literal, NamedTuple

import triton
from torch import Tensor

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.hopper import SHARED_BYTES, source_of
from vllm_voxtalker.kernels.launch import sm_count
from vllm_voxtalker.kernels.matrix import LowRank, Matrix
from vllm_voxtalker.kernels.plans import FewRows, ManyRows

LINE_BYTES = 128  # of a row in a stage
MOST_STAGES = 16
ATTENDING = FewRows("few_rows", 0, 128, 8, 2, 0, 0, True)
_BARRIER_BYTES = 2 * MOST_STAGES * 8 + 16


class HopperVariant(NamedTuple):
    """What a kernel is compiled to do."""

    norm: bool = False
    gated: bool = False
    add: bool = False
    fp8: bool = False
    adapts: bool = False
    attends: bool = False
    masks: bool = False
    rounds: bool = False


def multiply_macro(columns: int, kind: Literal["bf16", "f16", "e4m3"]) -> dict[str, str]:
    """The instruction names each of its sums, which C++ can't do for any count."""
    count, fp8 = columns // 2, kind == "e4m3"
    form = f"k{32 if fp8 else 16}.f32.{kind}.{kind}"
    names = ", ".join(f"%{i}" for i in range(count))
    sums = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    instruction = (
        f'asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{count + 2}, 0; '
        f"wgmma.mma_async.sync.aligned.m64n{columns}{form} {{{names}}}, %{count}, %{count + 1}, "
        f'adds, 1, 1{"" if fp8 else ", 0, 0"}; }}" : {sums} : "l"(tall), "l"(wide), "r"(goes_on))'
    )
    return {"MULTIPLY(sums, tall, wide, goes_on)": instruction}


@cache
def source(plan: FewRows | ManyRows, variant: HopperVariant) -> str:
    macros: dict[str, object] = {name.upper(): value for name, value in variant._asdict().items()}
    macros |= {"BLOCK_M": plan.block_m, "BLOCK_N": plan.block_n}
    wide = plan.block_m if isinstance(plan, FewRows) else plan.block_n
    macros |= multiply_macro(wide, "e4m3" if variant.fp8 else "bf16")
    if isinstance(plan, FewRows):
        return source_of(
            "../ampere/attention.cuh", "few_rows.cu", **macros, SPLIT=plan.split, LINES=plan.lines
        )
    plan = fitted(plan, variant.gated, variant.rounds)  # a gate's plan also runs without the gate
    return source_of(
        "many_rows.cu",
        **macros,
        STAGES=plan.stages,
        BUFFERS=result_buffers(plan, variant.gated, variant.rounds),
        TAKE_TURNS=plan.take_turns,
        SHARES_X=plan.shared == "x",
        SHARES_W=plan.shared == "w",
    )


def result_buffers(plan: ManyRows, gated: bool, rounds: bool) -> int:
    """How many each warp has, in the memory that the stages leave."""
    stages = plan.stages * (plan.block_m + plan.block_n) * LINE_BYTES
    buffer = 128 * plan.block_n >> gated >> rounds
    return min(4, (SHARED_BYTES - _BARRIER_BYTES - stages) // buffer)


def fitted(plan: ManyRows, gated: bool, rounds: bool) -> ManyRows:
    """With as many of its stages as leave space for the results."""
    while result_buffers(plan, gated, rounds) < 1:
        plan = plan._replace(stages=plan.stages - 1)
    return plan


def tile_count(plan: ManyRows, rows: int, outputs: int) -> int:
    down = triton.cdiv(rows, plan.block_m << (plan.shared == "w"))
    across = triton.cdiv(outputs, plan.block_n << (plan.shared == "x"))
    return down * across << bool(plan.shared)


def shared_bytes(plan: FewRows) -> int:
    stages = plan.stages * plan.lines * (plan.block_m + plan.block_n) * LINE_BYTES
    sums = plan.block_m * plan.block_n if plan.split > 1 else 4
    return stages + _BARRIER_BYTES + 4 * (plan.split * plan.block_m + sums)


def multiply(
    plan: FewRows | ManyRows,
    x: Tensor,
    x_scale: Tensor | None,
    matrix: Matrix,
    out: Tensor,
    out_scale: Tensor | None,
    add: bool,
) -> None:
    """With `x_scale`, `x` is in FP8, and has had its norm. With `out_scale`, so is `out`."""
    fp8, low_rank = x_scale is not None, matrix.low_rank
    variant = HopperVariant(
        matrix.eps is not None and not fp8, matrix.gated, add, fp8, low_rank is not None
    )
    variant = variant._replace(rounds=out_scale is not None)
    operands = [(x, matrix.weight)]
    if low_rank is not None:  # the norm scales whole rows, so it can wait for the sum of both
        operands.append((_narrow(x, low_rank), low_rank.up))
    scales = x_scale, matrix.scale, out_scale
    _launch(plan, variant, operands, out, scales, matrix.eps or 0)


def add_attended(sequences: Sequences, matrix: Matrix, out: Tensor) -> None:
    """`out` plus the matmul of `attend`'s result, which each column of tiles makes for itself."""
    plan = ATTENDING._replace(
        block_m=8 * triton.cdiv(len(out), 8), stages=sequences.heads // ATTENDING.split
    )
    _launch(
        plan,
        HopperVariant(add=True, attends=True),
        [(out, matrix.weight)],
        out,
        sequences=sequences,
    )


def _narrow(x: Tensor, low_rank: LowRank) -> Tensor:
    low = x.new_empty(len(x), len(low_rank.down))
    rows = next((rows for rows in (8, 24) if len(x) <= 4 * rows), 88)
    split = 4 if len(x) > 1024 else 8
    plan = FewRows("few_rows", rows, 64, split, 1, 4, 0, True)
    _launch(plan, HopperVariant(masks=True), [(x, low_rank.down)], low, others=low_rank.others)
    return low


def _launch(
    plan: FewRows | ManyRows,
    variant: HopperVariant,
    operands: list[tuple[Tensor, Tensor]],
    out: Tensor,
    scales: tuple[Tensor | None, ...] = (None, None, None),
    eps: float = 0,
    others: Tensor | None = None,
    sequences: Sequences | None = None,
) -> None:
    rows, (outputs, inputs) = len(out), operands[0][1].shape
    tiles = b"".join(
        nvrtc.tiles_of(matrix, block, LINE_BYTES // matrix.itemsize, swizzled=True)
        for pair in operands
        for matrix, block in zip(pair, (plan.block_m, plan.block_n), strict=True)
    )
    sizes = rows, outputs, inputs, sum(up.shape[1] for _, up in operands[1:])
    problem = struct.pack("3Pf4i0P", *map(nvrtc.address_of, scales), eps, *sizes)
    rest: tuple[bytes | Tensor, ...]
    if isinstance(plan, FewRows):
        programs = triton.cdiv(rows, plan.block_m) * triton.cdiv(outputs, plan.block_n) * plan.split
        size = programs, 128 + 128 * variant.norm + 32 * (not variant.attends), shared_bytes(plan)
        runs, adapters = (1, 1) if others is None else others.shape
        options = rows // runs, adapters, plan.stages, plan.prefetch, plan.early
        rest = (
            out,
            struct.pack("P5i0P", nvrtc.address_of(others), *options),
            sequences.as_parameter() if sequences else bytes(40),
        )
    else:
        programs = min(tile_count(plan, rows, outputs), sm_count(out.device) // 2 * 2)
        size = programs, 384, SHARED_BYTES
        rest = (nvrtc.tiles_of(out, 8, plan.block_n >> variant.gated, swizzled=False),)
    nvrtc.launch(source(plan, variant), out.device, size, tiles, problem, *rest)
