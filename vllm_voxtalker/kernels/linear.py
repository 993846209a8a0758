"""A transformer's matmuls, each with the norm before it and the gate or residual after."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_voxtalker.kernels.ampere import split_k
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import attend, attend_rounded
from vllm_voxtalker.kernels.hopper import matmuls
from vllm_voxtalker.kernels.launch import by_device
from vllm_voxtalker.kernels.matrix import Matrix
from vllm_voxtalker.kernels.plans import AnyPlan, FewRows, Library, SplitK, plan_by_rule, plan_for
from vllm_voxtalker.kernels.rowwise import (
    FP8,
    Rounded,
    quantize_torch,
    quantize_triton,
    rms_norm_torch,
    rms_norm_triton,
    round_torch,
    swiglu_torch,
    swiglu_triton,
    widen_torch,
    widen_triton,
)

Rows = Tensor | Rounded

# Past this many, attending once costs less than the launch that it takes.
MOST_FUSED_SEQUENCES: dict[type, int] = {FewRows: 2, SplitK: 4}
MOST_DENSE_ROWS = 8  # each further class of rows would be more kernels to compile


def linear_torch(x: Rows, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    """Multiply `x` [rows, inputs]. With `add_to`, add the result to it in place and return it.

    `x` may be `Rounded` already, if the matrix `is_all_fp8` and has no norm.
    """
    if isinstance(x, Rounded):
        y = _fp8_matmul(x, matrix).to(x.dtype)
    else:
        normalised = x if matrix.eps is None else rms_norm_torch(x, matrix.eps)
        if matrix.is_fp8:
            y = _fp8_matmul(quantize_torch(x, matrix.eps), matrix).to(x.dtype)
        elif matrix.scale is not None:
            y = normalised @ widen_torch(matrix.weight, matrix.scale, matrix.gain, x.dtype).T
        else:
            y = normalised @ matrix.weight.T
        if matrix.low_rank is not None:
            y = matrix.low_rank.add(y, normalised)
    if matrix.gated:
        y = swiglu_torch(y)
    return y if add_to is None else add_to.add_(y)


def gate_rounded_torch(x: Tensor, matrix: Matrix) -> Rounded:
    """`linear` for a gate that `is_all_fp8`, with the result in FP8 too."""
    assert matrix.eps is not None
    assert matrix.reach is not None
    bound = rms_norm_torch(x.float(), matrix.eps).square() @ matrix.reach
    gated = swiglu_torch(_fp8_matmul(quantize_torch(x, matrix.eps), matrix))
    return round_torch(gated, bound, x.dtype)


def _fp8_matmul(x: Rounded, matrix: Matrix) -> Tensor:
    assert matrix.scale is not None
    return x.values.float() @ matrix.weight.float().T * x.scale[:, None] * matrix.scale


def linear_kernels(x: Rows, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    return run_plan(plan_for(x, matrix.weight), x, matrix, add_to)


def gate_rounded_kernels(x: Tensor, matrix: Matrix, plan: AnyPlan | None = None) -> Rounded:
    rounded, scale = quantize_triton(x, matrix.eps, matrix.reach)
    assert scale is not None
    values = _multiply(plan or plan_for(x, matrix.weight), rounded, matrix, None, scale)
    return Rounded(values, scale, x.dtype)


def run_plan(plan: AnyPlan, x: Rows, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    """`linear`, by a given plan, whose tile must divide the weights unless it is `ManyRows`."""
    if isinstance(x, Rounded):
        return _multiply(plan, x, matrix, add_to)
    if matrix.low_rank is not None and (matrix.is_fp8 or isinstance(plan, Library)):
        x = x if matrix.eps is None else rms_norm_triton(x, matrix.eps)
        plain = Matrix(matrix.weight, scale=matrix.scale, gain=matrix.gain)
        y = matrix.low_rank.add(run_plan(plan, x, plain, add_to), x)
        return swiglu_triton(y) if matrix.gated else y
    rows = quantize_triton(x, matrix.eps)[0] if matrix.is_fp8 else x
    return _multiply(plan, rows, matrix, add_to)


def _multiply(
    plan: AnyPlan, x: Rows, matrix: Matrix, add_to: Tensor | None, out_scale: Tensor | None = None
) -> Tensor:
    if isinstance(plan, Library):
        return _run_library(x, matrix, add_to, out_scale)
    values, x_scale = (x.values, x.scale) if isinstance(x, Rounded) else (x, None)
    width, dtype = len(matrix.weight) >> matrix.gated, x.dtype if out_scale is None else FP8
    out = values.new_empty(len(x), width, dtype=dtype) if add_to is None else add_to
    inputs = values, x_scale, matrix, out, out_scale, add_to is not None
    if isinstance(plan, SplitK):
        split_k.multiply(plan, *inputs)
    else:
        matmuls.multiply(plan, *inputs)
    return out


def _run_library(
    x: Rows, matrix: Matrix, add_to: Tensor | None, out_scale: Tensor | None
) -> Tensor:
    weight, scale, eps = matrix.weight, matrix.scale, matrix.eps
    if isinstance(x, Rounded):
        assert scale is not None
        scales = x.scale[:, None], scale[None, :]
        y = torch._scaled_mm(x.values, weight.T, *scales, out_dtype=x.dtype, use_fast_accum=True)
        y = swiglu_triton(y, out_scale) if matrix.gated else y
        return y if add_to is None else add_to.add_(y)
    if scale is not None:
        weight = widen_triton(weight, scale, matrix.gain, x.dtype)
    if matrix.gated:
        y = swiglu_triton(x @ weight.T, None, None if eps is None else x, eps)
        return y if add_to is None else add_to.add_(y)
    x = x if eps is None else rms_norm_triton(x, eps)
    return x @ weight.T if add_to is None else add_to.addmm_(x, weight.T)


linear = by_device(linear_torch, linear_kernels)
gate_rounded = by_device(gate_rounded_torch, gate_rounded_kernels)


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`. For very few rows cuBLAS takes up to five times as long as `split_k.cu`."""
    is_few = x.dim() == 2 and len(x) <= MOST_DENSE_ROWS and x.is_contiguous()
    if is_few and not x.is_cpu and x.dtype == torch.bfloat16:
        plan = plan_by_rule(len(x), weight)
        if isinstance(plan, SplitK):
            return split_k.multiply_with_bias(plan, x, weight, bias)
    return F.linear(x, weight, bias)


def add_attended(
    sequences: Sequences, matrix: Matrix, add_to: Tensor, plan: AnyPlan | None = None
) -> Tensor:
    """`linear` of `attend`. For very few sequences, that is one launch."""
    attention = attend_rounded if matrix.is_all_fp8 else attend
    if add_to.is_cpu:
        return linear_torch(attention(*sequences), matrix, add_to)
    plan = plan or plan_for(add_to, matrix.weight)
    is_small = len(sequences.qkv) <= MOST_FUSED_SEQUENCES.get(type(plan), 0)
    if is_small and split_k.can_attend(sequences, matrix):
        (split_k if isinstance(plan, SplitK) else matmuls).add_attended(sequences, matrix, add_to)
        return add_to
    return run_plan(plan, attention(*sequences), matrix, add_to)
