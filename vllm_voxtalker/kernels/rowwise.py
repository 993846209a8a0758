"""The passes over rows that surround a matrix product: RMS norm, FP8 rounding and SwiGLU."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.launch import INTERPRETED, await_inputs, by_device, overlap

FP8 = torch.float8_e4m3fn
FP8_MAX = tl.constexpr(448.0)
SMALLEST_SCALE = tl.constexpr(1e-12)


@dataclass(frozen=True)
class Rounded:
    """Rows in FP8, which stand for `values` times each row's `scale`, in `dtype`."""

    values: Tensor
    scale: Tensor
    dtype: torch.dtype

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_cpu(self) -> bool:
        return self.values.is_cpu

    def restored(self) -> Tensor:
        return (self.values.float() * self.scale[:, None]).to(self.dtype)


def rms_norm_torch(x: Tensor, eps: float, gain: Tensor | None = None) -> Tensor:
    """Scale each row of `x` [rows, width] to unit RMS, in fp32, and then by any `gain` [width]."""
    wide = x.float()
    normalised = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)
    return normalised if gain is None else normalised * gain


def round_torch(x: Tensor, bound: Tensor, dtype: torch.dtype) -> Rounded:
    """Round `x` [rows, width] to FP8, given a `bound` [rows] on each row's magnitudes.

    FP8 is as exact down to 1/28,672 of the bound as it is just under it, so the bound may be loose.
    """
    scale = (bound.float() / FP8_MAX.value).clamp_min(SMALLEST_SCALE.value)
    return Rounded((x / scale[:, None]).clamp(-FP8_MAX.value, FP8_MAX.value).to(FP8), scale, dtype)


def quantize_torch(x: Tensor, eps: float | None = None) -> Rounded:
    """Round `x` [rows, width] by each row's largest value, after an RMS norm if `eps` is given."""
    wide = x.float() if eps is None else rms_norm_torch(x.float(), eps)
    return round_torch(wide, wide.abs().amax(-1), x.dtype)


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
def scale_for(bound: tl.tensor) -> tl.tensor:
    return tl.maximum(bound / FP8_MAX, SMALLEST_SCALE)


@triton.jit
def _scale_rows_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    gain_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    reach_ptr: tl.tensor,
    gate_scale_ptr: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    if reach_ptr is not None:
        reach = tl.load(reach_ptr + column, column < WIDTH, 0.0)
    if gain_ptr is not None:
        gain = tl.load(gain_ptr + column, column < WIDTH, 0.0)
    await_inputs(OVERLAP)
    x = tl.load(x_ptr + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
    if eps is not None:
        x *= tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    if gain_ptr is not None:
        x = x.to(gain.dtype).to(tl.float32) * gain
    if reach_ptr is not None:
        tl.store(gate_scale_ptr + row, scale_for(tl.sum(x * x * reach)))
    if scale_ptr is not None:
        scale = scale_for(tl.max(tl.abs(x)))
        tl.store(scale_ptr + row, scale)
        x *= 1.0 / scale
    tl.store(out_ptr + row * WIDTH + column, x.to(out_ptr.dtype.element_ty), column < WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _swiglu_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale_ptr: tl.tensor,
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
    if scale_ptr is not None:
        gated *= 1.0 / tl.load(scale_ptr + row, row < rows, 1.0)
    tl.store(out_ptr + row * width + target, gated, (row < rows) & (target < width))


def _scale_rows(x: Tensor, out: Tensor, eps: float | None, *vectors: Tensor | None) -> None:
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    _scale_rows_kernel[(rows,)](
        x, out, *vectors, eps, width, block, num_warps=max(1, block // 1024), **overlap(x.device)
    )


def rms_norm_triton(x: Tensor, eps: float, gain: Tensor | None = None) -> Tensor:
    out = torch.empty_like(x)
    _scale_rows(x, out, eps, gain, None, None, None)
    return out


def quantize_triton(
    x: Tensor, eps: float | None = None, reach: Tensor | None = None
) -> tuple[Rounded, Tensor | None]:
    """With a gate's `reach`, also the scales of that gate's result."""
    out, scale = torch.empty_like(x, dtype=FP8), x.new_empty(len(x), dtype=torch.float32)
    gate_scale = None if reach is None else torch.empty_like(scale)
    _scale_rows(x, out, eps, None, scale, reach, gate_scale)
    return Rounded(out, scale, x.dtype), gate_scale


def swiglu_triton(x: Tensor, scale: Tensor | None = None) -> Tensor:
    """With each row's `scale`, the result is in FP8."""
    rows, width = len(x), x.shape[1] // 2
    out = x.new_empty(rows, width, dtype=x.dtype if scale is None else FP8)
    grid = (triton.cdiv(rows, 4), triton.cdiv(width, 512))
    _swiglu_kernel[grid](x, out, scale, rows, width, 4, 512, **overlap(x.device))
    return out


rms_norm = by_device(rms_norm_torch, rms_norm_triton)
