"""A dense streaming convolution. Activations are [batch, frames, channels]; sums are fp32."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from vllm_voxtalker.kernels.history import (
    History,
    aligned,
    extend_torch,
    locate,
    look_back,
    remember,
)
from vllm_voxtalker.kernels.hopper import vae as hopper
from vllm_voxtalker.kernels.launch import FP32_MATMULS, await_inputs, by_device, overlap
from vllm_voxtalker.kernels.plans import AnyTile, HopperTile, Tile, tile_for
from vllm_voxtalker.kernels.snake import activate, activate_torch


@dataclass(frozen=True)
class Conv:
    """A dense causal convolution, then the activation that the next layer wants, if any.

    Strided and transposed convolutions are this too, on reshaped frames.
    """

    weight: Tensor  # [taps, outputs, channels], the oldest tap first
    bias: Tensor  # [outputs] fp32
    activation: Tensor | None = None  # see `snake.activate_torch`

    @property
    def reach(self) -> int:
        return len(self.weight) - 1


def conv_torch(x: Tensor, conv: Conv, history: History) -> Tensor:
    extended = extend_torch(x, history, conv.reach).float()
    out = conv.bias
    for tap, weight in enumerate(conv.weight):
        out = out + extended[:, tap : tap + x.shape[1]] @ weight.float().T
    return activate_torch(out, conv.activation).to(x.dtype)


@triton.jit(do_not_specialize=["rows", "frames", "reach", "length"])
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
    OVERLAP: tl.constexpr,
) -> None:
    # Rows past the end repeat the last one, so that loads need no mask for them.
    row = tl.minimum(tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), rows - 1)[:, None]
    output = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    tile = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    blocks = tl.cdiv(channels, BLOCK_K)
    for i in range((reach + 1) * blocks):  # one loop, so that loads run ahead across taps
        tap, k = i // blocks, i % blocks * BLOCK_K
        source, real = look_back(x_ptr, ring_ptr, row, where, reach - tap, length, channels)
        channel, w_channel = k + depth[None, :], k + depth[:, None]
        x = tl.load(source + channel, real & (channel < channels), 0.0)
        weights = weight_ptr + (tap * outputs + output) * channels + w_channel
        w = tl.load(weights, (w_channel < channels) & (output < outputs), 0.0)
        tile = tl.dot(x, w, tile, input_precision=FP32_MATMULS)
    tile += tl.load(bias_ptr + output, output < outputs)
    tile = activate(tile, activation_ptr, output, outputs)
    tl.store(out_ptr + row * outputs + output, tile, output < outputs)

    keep, kept = remember(ring_ptr, where, frames, reach, length, channels)
    for k in range(tl.program_id(1) * BLOCK_K, channels, tl.num_programs(1) * BLOCK_K):
        channel = k + depth[None, :]
        mask = kept & (channel < channels)
        tl.store(keep + channel, tl.load(x_ptr + row * channels + channel, mask), mask)


def conv_kernels(x: Tensor, conv: Conv, history: History, tile: AnyTile | None = None) -> Tensor:
    batch, frames, channels = x.shape
    rows, outputs = batch * frames, len(conv.bias)
    tile = tile or tile_for(rows, conv.weight)
    if isinstance(tile, HopperTile):
        return hopper.run_conv(tile, x, history, conv.weight, conv.bias, conv.activation)
    assert isinstance(tile, Tile)
    out = x.new_empty(batch, frames, outputs)
    sizes = rows, frames, conv.reach, history.ring.shape[1], channels, outputs
    _conv_kernel[tile.grid(rows, outputs)](
        *(aligned(x), out, *history, *sizes, conv.weight, conv.bias, conv.activation),
        **tile.options(),
        **overlap(x.device),
    )
    return out


conv = by_device(conv_torch, conv_kernels)
