"""Launches `split_k.cu`."""

import struct
from functools import cache
from typing import NamedTuple

from torch import Tensor
from triton import cdiv

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.launch import overlap, sm_count
from vllm_voxtalker.kernels.matrix import LowRank, Matrix
from vllm_voxtalker.kernels.plans import SplitK, split_k_for

ATTENDED_HEADS = 16  # two for each warp, which have the same keys


class SplitKVariant(NamedTuple):
    """What the kernel is compiled to do."""

    k: int
    norm: bool = False
    gains: bool = False
    gated: bool = False
    add: bool = False
    bias: bool = False
    int8: bool = False
    fp8: bool = False
    rounds: bool = False
    adapts: bool = False
    attends: bool = False
    masks: bool = False


@cache
def source(plan: SplitK, variant: SplitKVariant) -> str:
    macros = {name.upper(): value for name, value in (plan._asdict() | variant._asdict()).items()}
    return nvrtc.source_of("ampere/attention.cuh", "ampere/split_k.cu", **macros)


def multiply(
    plan: SplitK,
    x: Tensor,
    x_scale: Tensor | None,
    matrix: Matrix,
    out: Tensor,
    out_scale: Tensor | None,
    add: bool,
) -> None:
    """With `x_scale`, `x` is in FP8, and has had its norm. With `out_scale`, so is `out`."""
    # The norm scales whole rows, so it can wait until the adapters' part has been added.
    low = None if matrix.low_rank is None else _narrow(x, matrix.low_rank)
    _launch(plan, x, matrix, out, add, (x_scale, out_scale), low)


def multiply_with_bias(plan: SplitK, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = x.new_empty(len(x), len(weight))
    _launch(plan, x, Matrix(weight), out, False, bias=bias)
    return out


def can_attend(sequences: Sequences, matrix: Matrix) -> bool:
    is_plain = matrix.scale is None and matrix.low_rank is None
    heads_suit = sequences.heads == ATTENDED_HEADS >= 2 * sequences.kv_heads
    return is_plain and heads_suit and sequences.suit_cuda


def add_attended(sequences: Sequences, matrix: Matrix, out: Tensor) -> None:
    """`out` plus the matmul of `attend`'s result, which each program makes for itself."""
    count, length, _ = sequences.qkv.shape
    staged = overlap(out.device)["OVERLAP"]
    is_narrow = count * len(matrix.weight) <= 16 * sm_count(out.device)
    tiles, depth = (2, 6) if staged else (1, 4) if is_narrow else (2, 3)
    plan = SplitK("split_k", tiles, cdiv(length, 8), ATTENDED_HEADS // 2, depth, staged, False)
    _launch(plan, sequences.qkv, matrix, out, True, sequences=sequences)


def _narrow(x: Tensor, low_rank: LowRank) -> Tensor:
    low, plan = x.new_empty(len(x), len(low_rank.down)), split_k_for(len(x), low_rank.down)
    _launch(plan, x, Matrix(low_rank.down), low, False, others=low_rank.others)
    return low


def _launch(
    plan: SplitK,
    x: Tensor,
    matrix: Matrix,
    out: Tensor,
    add: bool,
    scales: tuple[Tensor | None, Tensor | None] = (None, None),
    low: Tensor | None = None,
    others: Tensor | None = None,
    sequences: Sequences | None = None,
    bias: Tensor | None = None,
) -> None:
    rows, (outputs, inputs) = len(out), matrix.weight.shape
    variant = SplitKVariant(
        inputs,
        norm=matrix.eps is not None and not matrix.is_fp8,
        gains=matrix.gain is not None,
        gated=matrix.gated,
        add=add,
        bias=bias is not None,
        int8=matrix.is_int8,
        fp8=matrix.is_fp8,
        rounds=scales[1] is not None,
        adapts=low is not None,
        attends=sequences is not None,
        masks=others is not None,
    )
    height = len(sequences.queries) if sequences else cdiv(rows, cdiv(rows, 8 * plan.groups))
    up = matrix.low_rank.up if matrix.low_rank else None
    runs, adapters = (1, 1) if others is None else others.shape
    tensors = (
        x,
        matrix.weight,
        matrix.gain,
        low,
        up,
        scales[0],
        matrix.scale,
        scales[1],
        others,
        bias,
        out,
    )
    sizes = rows, outputs, height, 0 if up is None else up.shape[1], rows // runs, adapters
    call = struct.pack("11Pf6i0P", *map(nvrtc.address_of, tensors), matrix.eps or 0, *sizes)
    size = cdiv(rows, height), 32 * plan.warps, plan.shared_bytes, cdiv(outputs, 16 * plan.tiles)
    attended = sequences.as_parameter() if sequences else bytes(40)
    nvrtc.launch(source(plan, variant), out.device, size, call, attended)
