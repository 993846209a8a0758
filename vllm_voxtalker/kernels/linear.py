"""A transformer's matrix products, each with the norm before it and the gate or residual after."""

import torch
import triton
from torch import Tensor

from vllm_voxtalker.kernels import matmul
from vllm_voxtalker.kernels.attention import attend, attend_rounded
from vllm_voxtalker.kernels.hopper import products
from vllm_voxtalker.kernels.hopper.attention import Sequences
from vllm_voxtalker.kernels.launch import by_device, overlap
from vllm_voxtalker.kernels.matrix import Matrix
from vllm_voxtalker.kernels.plans import AnyPlan, FewRows, Plan, plan_for
from vllm_voxtalker.kernels.rope import Rotation, rotate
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
)

Rows = Tensor | Rounded

# Past this many, attending once costs less than the launch that it takes.
MOST_FUSED_SEQUENCES = 2


def linear_torch(x: Rows, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    """Multiply `x` [rows, inputs]. With `add_to`, add the result to it in place and return it.

    `x` may be `Rounded` already, if the matrix `is_all_fp8` and has no norm.
    """
    if isinstance(x, Rounded):
        y = _fp8_product(x, matrix).to(x.dtype)
    else:
        normalised = x if matrix.eps is None else rms_norm_torch(x, matrix.eps)
        if matrix.scale is not None:
            y = _fp8_product(quantize_torch(x, matrix.eps), matrix).to(x.dtype)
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
    gated = swiglu_torch(_fp8_product(quantize_torch(x, matrix.eps), matrix))
    return round_torch(gated, bound, x.dtype)


def _fp8_product(x: Rounded, matrix: Matrix) -> Tensor:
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
    is_hoppers, is_fp8 = not isinstance(plan, Plan), matrix.scale is not None
    if matrix.low_rank is not None and (is_fp8 or not is_hoppers):
        x = x if matrix.eps is None else rms_norm_triton(x, matrix.eps)
        plain = Matrix(matrix.weight, scale=matrix.scale)
        y = matrix.low_rank.add(run_plan(plan, x, plain, add_to), x)
        return swiglu_triton(y) if matrix.gated else y
    return _multiply(plan, quantize_triton(x, matrix.eps)[0] if is_fp8 else x, matrix, add_to)


def _multiply(
    plan: AnyPlan, x: Rows, matrix: Matrix, add_to: Tensor | None, out_scale: Tensor | None = None
) -> Tensor:
    dtype, x_scale, eps = x.dtype, None, matrix.eps
    if isinstance(x, Rounded):
        x_scale, x, eps = x.scale, x.values, None
    elif eps is not None and isinstance(plan, Plan) and not plan.fuses_norm:
        x, eps = rms_norm_triton(x, eps), None
    if plan.kernel == "library":
        return _run_library(x, x_scale, matrix, add_to, out_scale, dtype)

    rows, (outputs, inputs), adds = len(x), matrix.weight.shape, add_to is not None
    width, dtype = outputs >> matrix.gated, dtype if out_scale is None else FP8
    out = x.new_empty(rows, width, dtype=dtype) if add_to is None else add_to
    if not isinstance(plan, Plan):
        products.multiply(plan, x, x_scale, matrix, out, out_scale, adds)
        return out
    slices = matmul.PRODUCT_ROWS // plan.block_m if plan.kernel == "sliced" else 1
    matmul.streaming_kernel[triton.cdiv(rows, plan.block_m), outputs // plan.block_n](
        *(x, matrix.weight, out, x_scale, matrix.scale, out_scale, eps, plan.prefetch),
        *(
            rows,
            outputs,
            inputs,
            matrix.gated,
            adds,
            plan.block_m,
            plan.block_n,
            plan.block_k,
            slices,
        ),
        num_warps=plan.warps,
        num_stages=plan.stages,
        **overlap(x.device),
    )
    return out


def _run_library(
    x: Tensor,
    x_scale: Tensor | None,
    matrix: Matrix,
    add_to: Tensor | None,
    out_scale: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if x_scale is not None and matrix.scale is not None:
        scales = x_scale[:, None], matrix.scale[None, :]
        y = torch._scaled_mm(x, matrix.weight.T, *scales, out_dtype=dtype, use_fast_accum=True)
    elif add_to is not None and not matrix.gated:
        return add_to.addmm_(x, matrix.weight.T)
    else:
        y = x @ matrix.weight.T
    if matrix.gated:
        y = swiglu_triton(y, out_scale)
    return y if add_to is None else add_to.add_(y)


linear = by_device(linear_torch, linear_kernels)
gate_rounded = by_device(gate_rounded_torch, gate_rounded_kernels)


def linear_rotated(
    x: Tensor, matrix: Matrix, rotation: Rotation, plan: AnyPlan | None = None
) -> Tensor:
    """`rotate` of `linear`. By a plan that `can_rotate`, that is one launch."""
    if x.is_cpu:
        return rotate(linear_torch(x, matrix), *rotation)
    plan = plan or plan_for(x, matrix.weight)
    if isinstance(plan, FewRows) and products.can_rotate(plan, matrix, rotation):
        out = x.new_empty(len(x), len(matrix.weight))
        products.multiply(plan, x, None, matrix, out, None, False, rotation)
        return out
    return rotate(run_plan(plan, x, matrix), *rotation)


def add_attended(
    sequences: Sequences, matrix: Matrix, add_to: Tensor, plan: AnyPlan | None = None
) -> Tensor:
    """`linear` of `attend`. For very few sequences on Hopper, that is one launch."""
    attention = attend_rounded if matrix.is_all_fp8 else attend
    if add_to.is_cpu:
        return linear_torch(attention(*sequences), matrix, add_to)
    plan = plan or plan_for(add_to, matrix.weight)
    is_plain = matrix.scale is None and matrix.low_rank is None
    is_small = isinstance(plan, FewRows) and len(sequences.qkv) <= MOST_FUSED_SEQUENCES
    if is_plain and is_small and sequences.suit_hopper:
        products.add_attended(sequences, matrix.weight, add_to)
        return add_to
    return run_plan(plan, attention(*sequences), matrix, add_to)
