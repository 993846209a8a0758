"""The passes over rows that surround a matrix product: RMS norm, FP8 rounding and SwiGLU."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import INTERPRETED, await_inputs, by_device, overlap

FP8 = torch.float8_e4m3fn
FP8_MAX = tl.constexpr(448.0)
SMALLEST_SCALE = tl.constexpr(1e-12)


def rms_norm_torch(x: Tensor, eps: float) -> Tensor:
    """Scale each row of `x` [rows, width] to unit RMS, in fp32. The gain is the caller's."""
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


def quantize_torch(x: Tensor, eps: float | None = None) -> tuple[Tensor, Tensor]:
    """Round `x` [rows, width] to FP8, after an RMS norm if `eps` is given; and its row scales."""
    wide = x.float() if eps is None else rms_norm_torch(x.float(), eps)
    scale = (wide.abs().amax(-1) / FP8_MAX.value).clamp_min(SMALLEST_SCALE.value)
    return (wide / scale[:, None]).to(FP8), scale


def swiglu_torch(x: Tensor) -> Tensor:
    """[rows, 2 * width], with gate and value columns alternating -> [rows, width]."""
    return (F.silu(x[:, 0::2].float()) * x[:, 1::2].float()).to(x.dtype)


@triton.jit
def gate_pairs(pairs: tl.tensor) -> tl.tensor:
    gate, value = tl.split(tl.reshape(pairs, (pairs.shape[0], pairs.shape[1] // 2, 2)))
    if INTERPRETED:
        silu = gate * tl.sigmoid(gate)
    else:
        half = 0.5 * gate
        tanh = tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1
        )
        silu = half + half * tanh
    return silu * value


@triton.jit
def _scale_rows_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    await_inputs(OVERLAP)
    x = tl.load(x_ptr + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
    if eps is not None:
        x *= tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    if scale_ptr is not None:
        scale = tl.maximum(tl.max(tl.abs(x)) / FP8_MAX, SMALLEST_SCALE)
        tl.store(scale_ptr + row, scale)
        x *= 1.0 / scale
    tl.store(out_ptr + row * WIDTH + column, x.to(out_ptr.dtype.element_ty), column < WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _swiglu_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    source = tl.program_id(1) * 2 * BLOCK_N + tl.arange(0, 2 * BLOCK_N)[None, :]
    target = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    await_inputs(OVERLAP)
    pairs = tl.load(x_ptr + row * 2 * width + source, (row < rows) & (source < 2 * width))
    gated = gate_pairs(pairs.to(tl.float32))
    tl.store(out_ptr + row * width + target, gated, (row < rows) & (target < width))


def _scale_rows(x: Tensor, out: Tensor, scale: Tensor | None, eps: float | None) -> None:
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    _scale_rows_kernel[(rows,)](
        x, out, scale, eps, width, block, num_warps=max(1, block // 1024), **overlap(x.device)
    )


def rms_norm_triton(x: Tensor, eps: float) -> Tensor:
    out = torch.empty_like(x)
    _scale_rows(x, out, None, eps)
    return out


def quantize_triton(x: Tensor, eps: float | None = None) -> tuple[Tensor, Tensor]:
    out, scale = torch.empty_like(x, dtype=FP8), x.new_empty(len(x), dtype=torch.float32)
    _scale_rows(x, out, scale, eps)
    return out, scale


def swiglu_triton(x: Tensor) -> Tensor:
    rows, width = len(x), x.shape[1] // 2
    out = x.new_empty(rows, width)
    grid = (triton.cdiv(rows, 4), triton.cdiv(width, 512))
    _swiglu_kernel[grid](x, out, rows, width, 4, 512, **overlap(x.device))
    return out


rms_norm = by_device(rms_norm_torch, rms_norm_triton)
