"""The VAE's two streaming layers. Activations are [batch, frames, channels]; sums are fp32."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda.libdevice import fast_sinf

from vllm_voxtalker.kernels.history import History, extend_torch, locate, look_back, remember
from vllm_voxtalker.kernels.launch import architecture, await_inputs, by_device, overlap
from vllm_voxtalker.kernels.plans import Tile, tile_for

DEPTHWISE_TAPS = tl.constexpr(7)
RUNTIME_SIZES = ["rows", "frames", "reach", "length"]


@dataclass(frozen=True)
class Conv:
    """A dense causal convolution of `snake(x * scale + shift)`, or of `x` with no `activation`.

    Strided and transposed convolutions are this too, on reshaped frames.
    """

    weight: Tensor  # [taps, outputs, channels], the oldest tap first
    bias: Tensor  # [outputs] fp32
    activation: Tensor | None  # [4, channels] fp32: alpha, 1 / alpha, scale, shift

    @property
    def reach(self) -> int:
        return len(self.weight) - 1


@dataclass(frozen=True)
class ResidualUnit:
    """`x + pointwise(snake(depthwise(snake(x))))`."""

    snakes: Tensor  # [4, channels] fp32: alpha and 1 / alpha of the first, then of the second
    depthwise: Tensor  # [taps + 1, channels] fp32: the oldest tap first, the bias last
    dilation: int
    weight: Tensor  # [channels, channels]
    bias: Tensor  # [channels] fp32

    @property
    def reach(self) -> int:
        return (DEPTHWISE_TAPS.value - 1) * self.dilation


def _snake_torch(x: Tensor, alpha: Tensor, inverse: Tensor) -> Tensor:
    return x + inverse * torch.sin(alpha * x).square()


def conv_torch(x: Tensor, conv: Conv, history: History) -> Tensor:
    extended, real = extend_torch(x, history, conv.reach)
    wide = extended.float()
    if conv.activation is not None:
        alpha, inverse, scale, shift = conv.activation
        wide = _snake_torch(wide * scale + shift, alpha, inverse) * real
    out = conv.bias
    for tap, weight in enumerate(conv.weight):
        out = out + wide[:, tap : tap + x.shape[1]] @ weight.float().T
    return out.to(x.dtype)


def residual_unit_torch(x: Tensor, unit: ResidualUnit, history: History) -> Tensor:
    extended, _ = extend_torch(x, history, unit.reach)
    active = _snake_torch(extended.float(), *unit.snakes[:2])
    mixed = unit.depthwise[-1]
    for tap, weight in enumerate(unit.depthwise[:-1]):
        mixed = mixed + active[:, tap * unit.dilation :][:, : x.shape[1]] * weight
    return (x + _snake_torch(mixed, *unit.snakes[2:]) @ unit.weight.float().T + unit.bias).to(
        x.dtype
    )


@triton.jit
def _snake(x: tl.tensor, alpha: tl.tensor, inverse: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    # The hardware's sine is good to about 1e-6, far below the rounding of fp16.
    sine = fast_sinf(alpha * x) if FAST else tl.sin(alpha * x)
    return x + inverse * sine * sine


@triton.jit
def _load_row(
    table_ptr: tl.tensor, index: tl.constexpr, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    return tl.load(table_ptr + index * channels + channel, channel < channels, 0.0)


@triton.jit(do_not_specialize=RUNTIME_SIZES)
def _conv_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    rows: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    outputs: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    activation_ptr: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FAST: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    # Rows past the end repeat the last one, so that loads need no mask for them.
    row = tl.minimum(tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), rows - 1)[:, None]
    output = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    tile = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for tap in range(reach + 1):
        source, real = look_back(x_ptr, ring_ptr, row, where, reach - tap, length, channels)
        weights = weight_ptr + (tap * outputs + output) * channels
        for k in range(0, channels, BLOCK_K):
            channel, w_channel = k + depth[None, :], k + depth[:, None]
            x = tl.load(source + channel, real & (channel < channels), 0.0)
            if activation_ptr is not None:
                alpha = _load_row(activation_ptr, 0, channel, channels)
                inverse = _load_row(activation_ptr, 1, channel, channels)
                scale = _load_row(activation_ptr, 2, channel, channels)
                shift = _load_row(activation_ptr, 3, channel, channels)
                x = tl.where(real, _snake(x * scale + shift, alpha, inverse, FAST), 0.0).to(x.dtype)
            w = tl.load(weights + w_channel, (w_channel < channels) & (output < outputs), 0.0)
            tile = tl.dot(x, w, tile, input_precision="ieee")
    tile += tl.load(bias_ptr + output, output < outputs)
    tl.store(out_ptr + row * outputs + output, tile, output < outputs)

    keep, kept = remember(ring_ptr, where, frames, reach, length, channels)
    for k in range(tl.program_id(1) * BLOCK_K, channels, tl.num_programs(1) * BLOCK_K):
        channel = k + depth[None, :]
        mask = kept & (channel < channels)
        tl.store(keep + channel, tl.load(x_ptr + row * channels + channel, mask), mask)


@triton.jit(do_not_specialize=RUNTIME_SIZES)
def _residual_unit_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    rows: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    outputs: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    snakes_ptr: tl.tensor,
    depthwise_ptr: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FAST: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.minimum(tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), rows - 1)[:, None]
    output = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    dilation = reach // (DEPTHWISE_TAPS - 1)
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    tile = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, channels, BLOCK_K):
        channel, w_channel = k + depth[None, :], k + depth[:, None]
        alpha = _load_row(snakes_ptr, 0, channel, channels)
        inverse = _load_row(snakes_ptr, 1, channel, channels)
        mixed = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
        mixed += _load_row(depthwise_ptr, DEPTHWISE_TAPS, channel, channels)
        for tap in tl.static_range(DEPTHWISE_TAPS):
            back = reach - tap * dilation
            source, real = look_back(x_ptr, ring_ptr, row, where, back, length, channels)
            x = tl.load(source + channel, real & (channel < channels), 0.0).to(tl.float32)
            mixed += _snake(x, alpha, inverse, FAST) * _load_row(
                depthwise_ptr, tap, channel, channels
            )
        alpha = _load_row(snakes_ptr, 2, channel, channels)
        inverse = _load_row(snakes_ptr, 3, channel, channels)
        w_mask = (w_channel < channels) & (output < outputs)
        w = tl.load(weight_ptr + output * channels + w_channel, w_mask, 0.0)
        active = _snake(mixed, alpha, inverse, FAST).to(w.dtype)
        tile = tl.dot(active, w, tile, input_precision="ieee")
    skip = tl.load(x_ptr + row * channels + output, output < outputs)
    tile += skip + tl.load(bias_ptr + output, output < outputs)
    tl.store(out_ptr + row * outputs + output, tile, output < outputs)
    keep, kept = remember(ring_ptr, where, frames, reach, length, channels)
    tl.store(keep + output, skip, kept & (output < outputs))


def _launch(
    kernel: Any,
    tile: Tile | None,
    x: Tensor,
    layer: Conv | ResidualUnit,
    history: History,
    *tables: Tensor | None,
) -> Tensor:
    batch, frames, channels = x.shape
    outputs = len(layer.bias)
    tile = tile or tile_for(batch * frames, layer.weight, architecture(x.device))
    out = x.new_empty(batch, frames, outputs)
    sizes = batch * frames, frames, layer.reach, history.ring.shape[1], channels, outputs
    grid = triton.cdiv(batch * frames, tile.rows), triton.cdiv(outputs, tile.outputs)
    kernel[grid](
        *(x, out, *history, *sizes, layer.weight, layer.bias, *tables),
        *(tile.rows, tile.outputs, tile.channels),
        FAST=not x.is_cpu and x.dtype == torch.float16,
        num_warps=tile.warps,
        num_stages=tile.stages,
        **overlap(x.device),
    )
    return out


def conv_triton(x: Tensor, conv: Conv, history: History, tile: Tile | None = None) -> Tensor:
    return _launch(_conv_kernel, tile, x, conv, history, conv.activation)


def residual_unit_triton(
    x: Tensor, unit: ResidualUnit, history: History, tile: Tile | None = None
) -> Tensor:
    return _launch(_residual_unit_kernel, tile, x, unit, history, unit.snakes, unit.depthwise)


conv = by_device(conv_torch, conv_triton)
residual_unit = by_device(residual_unit_torch, residual_unit_triton)
