"""A transformer's matrix products, each with the norm before it and the gate or residual after."""

from dataclasses import dataclass, replace

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from vllm_voxtalker.kernels import matmul
from vllm_voxtalker.kernels.launch import by_device, core_count, overlap
from vllm_voxtalker.kernels.plans import Plan, plan_for
from vllm_voxtalker.kernels.rowwise import (
    norm_factors_triton,
    quantize_torch,
    quantize_triton,
    rms_norm_torch,
    rms_norm_triton,
    swiglu_torch,
    swiglu_triton,
)


@dataclass(frozen=True)
class Matrix:
    """Weights [outputs, inputs], and what is fused around them.

    With `eps`, inputs are RMS-normalised first; the norm's gain is already in the weights.
    If `gated`, gate and value rows alternate, and the result is their SwiGLU.
    With `scale` [outputs], the weights are FP8, and inputs are rounded to FP8 too.
    """

    weight: Tensor
    eps: float | None = None
    gated: bool = False
    scale: Tensor | None = None

    def quantized(self) -> "Matrix":
        weight, scale = quantize_torch(self.weight)
        return replace(self, weight=weight, scale=scale)


def linear_torch(x: Tensor, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    """Multiply `x` [rows, inputs]. With `add_to`, add the result to it in place and return it."""
    if matrix.scale is not None:
        rounded, scale = quantize_torch(x, matrix.eps)
        y = (rounded.float() @ matrix.weight.float().T * scale[:, None] * matrix.scale).to(x.dtype)
    else:
        y = (x if matrix.eps is None else rms_norm_torch(x, matrix.eps)) @ matrix.weight.T
    if matrix.gated:
        y = swiglu_torch(y)
    return y if add_to is None else add_to.add_(y)


def linear_triton(x: Tensor, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    return run_plan(plan_for(len(x), matrix.weight), x, matrix, add_to)


def run_plan(plan: Plan, x: Tensor, matrix: Matrix, add_to: Tensor | None = None) -> Tensor:
    """`linear`, by a given plan, whose tile must divide the weights."""
    dtype, x_scale, eps = x.dtype, None, matrix.eps
    if matrix.scale is not None:
        (x, x_scale), eps = quantize_triton(x, eps), None
    elif eps is not None and not plan.fuses_norm:
        x, eps = rms_norm_triton(x, eps), None
    elif eps is not None and plan.kernel == "persistent":
        x_scale = norm_factors_triton(x, eps)
    if plan.kernel == "library":
        return _run_library(x, x_scale, matrix, add_to, dtype)

    rows, (outputs, inputs) = len(x), matrix.weight.shape
    width = outputs // 2 if matrix.gated else outputs
    out = x.new_empty(rows, width, dtype=dtype) if add_to is None else add_to
    tile = plan.block_m, plan.block_n, plan.block_k
    shape = rows, outputs, inputs, matrix.gated, add_to is not None, *tile
    options = {"num_warps": plan.warps, "num_stages": plan.stages, **overlap(x.device)}
    grid = triton.cdiv(rows, plan.block_m), outputs // plan.block_n
    if plan.kernel != "persistent":
        slices = matmul.PRODUCT_ROWS // plan.block_m if plan.kernel == "sliced" else 1
        matmul.streaming_kernel[grid](
            *(x, matrix.weight, out, x_scale, matrix.scale, eps, plan.prefetch, *shape, slices),
            **options,
        )
    else:
        cores = core_count(x.device)
        x_tiles = TensorDescriptor.from_tensor(x, [plan.block_m, plan.block_k])
        w_tiles = TensorDescriptor.from_tensor(matrix.weight, [plan.block_n, plan.block_k])
        matmul.persistent_kernel[(min(grid[0] * grid[1], cores * plan.programs_per_core),)](
            x_tiles, w_tiles, out, x_scale, matrix.scale, *shape, **options
        )
    return out


def _run_library(
    x: Tensor, x_scale: Tensor | None, matrix: Matrix, add_to: Tensor | None, dtype: torch.dtype
) -> Tensor:
    if x_scale is not None and matrix.scale is not None:
        scales = x_scale[:, None], matrix.scale[None, :]
        y = torch._scaled_mm(x, matrix.weight.T, *scales, out_dtype=dtype, use_fast_accum=True)
    elif add_to is not None and not matrix.gated:
        return add_to.addmm_(x, matrix.weight.T)
    else:
        y = x @ matrix.weight.T
    if matrix.gated:
        y = swiglu_triton(y)
    return y if add_to is None else add_to.add_(y)


linear = by_device(linear_torch, linear_triton)
