"""The VAE's streaming residual unit, in two passes. Activations are [batch, frames, channels]."""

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
from vllm_voxtalker.kernels.launch import FP32_PRODUCTS, await_inputs, by_device, overlap
from vllm_voxtalker.kernels.plans import Tile, tile_for
from vllm_voxtalker.kernels.snake import activate, activate_torch, load_row, snake, snake_torch

TAPS = tl.constexpr(7)
CHAIN = 16  # outputs that a thread makes from one sliding window
CHAIN_TILE = 512  # four channels of one chain for each thread


@dataclass(frozen=True)
class ResidualUnit:
    """`x + pointwise(snake(depthwise(snake(x))))`, then the next layer's activation, if any."""

    snakes: Tensor  # [4, channels] fp32: alpha and 1 / alpha of the first, then of the second
    depthwise: Tensor  # [taps + 1, channels] fp32: the oldest tap first, the bias last
    dilation: int
    weight: Tensor  # [channels, channels]
    bias: Tensor  # [channels] fp32
    activation: Tensor | None = None  # see `snake.activate_torch`

    @property
    def reach(self) -> int:
        return (TAPS.value - 1) * self.dilation


def residual_unit_torch(x: Tensor, unit: ResidualUnit, history: History) -> Tensor:
    extended = extend_torch(x, history, unit.reach)
    active = snake_torch(extended.float(), *unit.snakes[:2])
    mixed = unit.depthwise[-1]
    for tap, weight in enumerate(unit.depthwise[:-1]):
        mixed = mixed + active[:, tap * unit.dilation :][:, : x.shape[1]] * weight
    branch = snake_torch(mixed, *unit.snakes[2:]) @ unit.weight.float().T + unit.bias
    return activate_torch(x + branch, unit.activation).to(x.dtype)


@triton.jit(do_not_specialize=["batch", "frames", "reach", "length", "chains"])
def _depthwise_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    chains: tl.tensor,
    snakes_ptr: tl.tensor,
    depthwise_ptr: tl.tensor,
    CHAIN: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Both snakes and the depthwise convolution between them.

    A chain is CHAIN outputs that lie one dilation apart, and so share most of their inputs. Each
    input's sine is then taken about once, not seven times. A stream has `chains` of them.
    """
    dilation = reach // (TAPS - 1)
    chain = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    stream, chain = tl.minimum(chain // chains, batch - 1), chain % chains
    frame = tl.minimum(chain // dilation * dilation * CHAIN + chain % dilation, frames - 1)
    row = stream * frames + frame
    channel = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    channel = tl.broadcast_to(channel, (BLOCK_M, BLOCK_K))
    snakes = [load_row(snakes_ptr, i, channel, channels) for i in (0, 1, 2, 3)]
    weights = [load_row(depthwise_ptr, i, channel, channels) for i in (0, 1, 2, 3, 4, 5, 6, 7)]
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    window = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(1 - TAPS, CHAIN):
        if i < 0:
            source, real = look_back(x_ptr, ring_ptr, row, where, -i * dilation, length, channels)
        else:
            source, real = x_ptr + (row + i * dilation) * channels, frame + i * dilation < frames
        window = window + (tl.load(source + channel, real & (channel < channels), 0.0),)  # noqa: RUF005
    active = [snake(x.to(tl.float32), snakes[0], snakes[1]) for x in window]
    for i in tl.static_range(CHAIN):
        mixed = weights[TAPS]
        for tap in tl.static_range(TAPS):
            mixed += active[i + tap] * weights[tap]
        live = (frame + i * dilation < frames) & (channel < channels)
        target = out_ptr + (row + i * dilation) * channels + channel
        tl.store(target, snake(mixed, snakes[2], snakes[3]), live)


@triton.jit(do_not_specialize=["rows", "frames", "reach", "length"])
def _pointwise_kernel(
    x_ptr: tl.tensor,
    branch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    rows: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    activation_ptr: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The pointwise convolution and the residual; it also keeps the end of `x` in the ring."""
    row = tl.minimum(tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), rows - 1)[:, None]
    output = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    await_inputs(OVERLAP)
    x = tl.load(x_ptr + row * channels + output, output < channels)
    tile = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, channels, BLOCK_K):
        depth = k + tl.arange(0, BLOCK_K)
        branch = tl.load(
            branch_ptr + row * channels + depth[None, :], depth[None, :] < channels, 0.0
        )
        w_mask = (depth[:, None] < channels) & (output < channels)
        w = tl.load(weight_ptr + output * channels + depth[:, None], w_mask, 0.0)
        tile = tl.dot(branch, w, tile, input_precision=FP32_PRODUCTS)
    tile = tile + tl.load(bias_ptr + output, output < channels) + x
    tile = activate(tile, activation_ptr, output, channels)
    tl.store(out_ptr + row * channels + output, tile, output < channels)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    keep, kept = remember(ring_ptr, where, frames, reach, length, channels)
    tl.store(keep + output, x, kept & (output < channels))


def residual_unit_triton(
    x: Tensor, unit: ResidualUnit, history: History, tile: Tile | None = None
) -> Tensor:
    batch, frames, channels = x.shape
    sizes = frames, unit.reach, history.ring.shape[1], channels
    branch, out = x.new_empty(x.shape), x.new_empty(x.shape)

    chains = triton.cdiv(frames, CHAIN * unit.dilation) * unit.dilation
    width = min(128, max(16, triton.next_power_of_2(channels)))
    height = CHAIN_TILE // width
    _depthwise_kernel[triton.cdiv(batch * chains, height), triton.cdiv(channels, width)](
        *(aligned(x), branch, *history, batch, *sizes, chains, unit.snakes, unit.depthwise),
        *(CHAIN, height, width),
        **overlap(x.device),
    )
    tile = tile or tile_for(batch * frames, unit.weight)
    _pointwise_kernel[tile.grid(batch * frames, channels)](
        *(x, branch, out, *history, batch * frames, *sizes, unit.weight, unit.bias),
        unit.activation,
        **tile.options(),
        **overlap(x.device),
    )
    return out


residual_unit = by_device(residual_unit_torch, residual_unit_triton)
