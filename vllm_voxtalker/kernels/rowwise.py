"""The passes over rows that surround a matmul: RMS norm, 8-bit rounding and SwiGLU."""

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
INT8_ZERO = tl.constexpr(128)  # int8 weights are stored unsigned, which are quicker to widen
SWIGLU_BLOCK = 4096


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


def widen_torch(weight: Tensor, scale: Tensor, gain: Tensor | None, dtype: torch.dtype) -> Tensor:
    """What int8 weights stand for, with each row's `scale` and any `gain` of each column."""
    wide = (weight.float() - INT8_ZERO.value) * scale[:, None]
    return (wide if gain is None else wide * gain).to(dtype)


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


@triton.jit
def _widen_kernel(
    weight_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    gain_ptr: tl.tensor,
    out_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    stored = tl.load(weight_ptr + row * WIDTH + column, column < WIDTH)
    wide = (stored.to(tl.float32) - INT8_ZERO) * tl.load(scale_ptr + row)
    if gain_ptr is not None:
        wide *= tl.load(gain_ptr + column, column < WIDTH)
    tl.store(out_ptr + row * WIDTH + column, wide, column < WIDTH)


@triton.jit
def _swiglu_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    source_ptr: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    INPUTS: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The last rows go first, while the L2 cache still has them."""
    row = tl.num_programs(0) - 1 - tl.program_id(0)
    pair = tl.program_id(1) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)[None, :]
    target = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    await_inputs(OVERLAP)
    pairs = tl.load(
        x_ptr + row * 2 * WIDTH + pair,
        pair < 2 * WIDTH,
        eviction_policy="evict_first",
    )
    pairs = pairs.to(tl.float32)
    if source_ptr is not None:
        column = tl.arange(0, INPUT_BLOCK)
        source = tl.load(source_ptr + row * INPUTS + column, column < INPUTS, 0.0).to(tl.float32)
        pairs *= tl.rsqrt(tl.sum(source * source) / INPUTS + eps)
    gated = gate_pairs(pairs)
    if scale_ptr is not None:
        gated *= 1.0 / tl.load(scale_ptr + row)
    tl.store(out_ptr + row * WIDTH + target, gated, target < WIDTH)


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


def widen_triton(weight: Tensor, scale: Tensor, gain: Tensor | None, dtype: torch.dtype) -> Tensor:
    out, (rows, width) = torch.empty_like(weight, dtype=dtype), weight.shape
    _widen_kernel[(rows,)](weight, scale, gain, out, width, triton.next_power_of_2(width))
    return out


def swiglu_triton(
    x: Tensor, scale: Tensor | None = None, source: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """With each row's `scale`, the result is in FP8. If `x` is a matmul of `source` that still
    lacks its norm, that is made up for here, which saves writing the normalised rows."""
    rows, width, inputs = len(x), x.shape[1] // 2, 1 if source is None else source.shape[1]
    out = x.new_empty(rows, width, dtype=x.dtype if scale is None else FP8)
    _swiglu_kernel[rows, triton.cdiv(width, SWIGLU_BLOCK)](
        *(x, out, scale, source, eps, width, inputs, triton.next_power_of_2(inputs), SWIGLU_BLOCK),
        num_warps=8,
        **overlap(x.device),
    )
    return out


rms_norm = by_device(rms_norm_torch, rms_norm_triton)
