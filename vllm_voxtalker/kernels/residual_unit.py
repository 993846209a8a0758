"""The VAE's streaming residual unit. Activations are [batch, frames, channels].

With few enough channels for one tile, it can take one pass. Else it takes two.
"""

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
from vllm_voxtalker.kernels.plans import ONE_PASS, AnyTile, HopperTile, HopperUnit, tile_for
from vllm_voxtalker.kernels.snake import activate, activate_torch, load_row, snake, snake_torch

TAPS = tl.constexpr(7)
CHAIN = tl.constexpr(16)  # outputs that a thread makes from one sliding window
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


@triton.jit
def _first_frame(chain: tl.tensor, dilation: tl.tensor) -> tl.tensor:
    """A chain is CHAIN outputs that lie one dilation apart, and so share most of their inputs."""
    return chain + ((chain + 0.5) * (1.0 / dilation)).to(tl.int32) * (CHAIN - 1) * dilation


@triton.jit
def _run_chains(
    x_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    where: tl.tuple,
    stream: tl.tensor,
    frame: tl.tensor,
    channel: tl.tensor,
    frames: tl.tensor,
    dilation: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    tables: tl.tuple,
) -> tl.tuple:
    """Both snakes and the depthwise convolution between them, for each link of the chains that
    start at `frame`. Each input's sine is taken about once, not seven times."""
    snakes, weights = tables
    row, where = stream * frames + frame, (frame, where[1], where[2], where[3])
    window = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(1 - TAPS, CHAIN):
        if i < 0:
            source, real = look_back(x_ptr, ring_ptr, row, where, -i * dilation, length, channels)
        else:
            source, real = x_ptr + (row + i * dilation) * channels, frame + i * dilation < frames
        window = window + (tl.load(source + channel, real & (channel < channels), 0.0),)  # noqa: RUF005
    active = [snake(x.to(tl.float32), snakes[0], snakes[1]) for x in window]
    links = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(CHAIN):
        mixed = weights[TAPS]
        for tap in tl.static_range(TAPS):
            mixed += active[i + tap] * weights[tap]
        links = links + (snake(mixed, snakes[2], snakes[3]).to(x_ptr.dtype.element_ty),)  # noqa: RUF005
    return links


@triton.jit
def _load_tables(
    snakes_ptr: tl.tensor, depthwise_ptr: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tuple[list[tl.tensor], list[tl.tensor]]:
    snakes = [load_row(snakes_ptr, i, channel, channels) for i in (0, 1, 2, 3)]
    return snakes, [load_row(depthwise_ptr, i, channel, channels) for i in (0, 1, 2, 3, 4, 5, 6, 7)]


@triton.jit(do_not_specialize=["frames", "reach", "length"])
def _unit_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    snakes_ptr: tl.tensor,
    depthwise_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    activation_ptr: tl.tensor,
    CHAINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The whole unit, for some chains of one stream."""
    dilation, stream = reach // (TAPS - 1), tl.program_id(1)
    chain = tl.program_id(0) * CHAINS + tl.arange(0, CHAINS)[:, None]
    channel = tl.arange(0, CHANNELS)[None, :]
    each = tl.broadcast_to(channel, (CHAINS, CHANNELS))
    tables = _load_tables(snakes_ptr, depthwise_ptr, each, CHANNELS)
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, stream * frames, frames, reach, length)
    first = tl.minimum(_first_frame(chain, dilation), frames - 1)
    links = _run_chains(
        x_ptr, ring_ptr, where, stream, first, each, frames, dilation, length, CHANNELS, tables
    )
    links = [tl.join(links[i], links[i + 8]) for i in (0, 1, 2, 3, 4, 5, 6, 7)]
    links = [tl.join(links[i], links[i + 4]) for i in (0, 1, 2, 3)]
    links = [tl.join(links[i], links[i + 2]) for i in (0, 1)]
    branch = tl.join(links[0], links[1]).reshape(CHAINS, CHANNELS, CHAIN).permute(0, 2, 1)
    weight = tl.load(weight_ptr + channel * CHANNELS + tl.arange(0, CHANNELS)[:, None])
    tile = tl.dot(branch.reshape(CHAINS * CHAIN, CHANNELS), weight, input_precision=FP32_MATMULS)

    link = tl.program_id(0) * CHAINS * CHAIN + tl.arange(0, CHAINS * CHAIN)[:, None]
    frame = _first_frame(link // CHAIN, dilation) + link % CHAIN * dilation
    place = (stream * frames + frame) * CHANNELS + channel
    tile += tl.load(bias_ptr + channel) + tl.load(x_ptr + place, frame < frames)
    tl.store(out_ptr + place, activate(tile, activation_ptr, channel, CHANNELS), frame < frames)

    if tl.program_id(0) == 0:
        for start in range(tl.maximum(frames - reach, 0), frames, 16):
            last = tl.minimum(start + tl.arange(0, 16)[:, None], frames - 1)
            at = last, where[1], where[2], where[3]
            keep, _ = remember(ring_ptr, at, frames, reach, length, CHANNELS)
            tl.store(keep + channel, tl.load(x_ptr + (stream * frames + last) * CHANNELS + channel))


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
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The first of two passes. A stream has `chains` chains."""
    dilation = reach // (TAPS - 1)
    chain = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    stream = tl.minimum(chain // chains, batch - 1)
    frame = tl.minimum(_first_frame(chain % chains, dilation), frames - 1)
    channel = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    channel = tl.broadcast_to(channel, (BLOCK_M, BLOCK_K))
    tables = _load_tables(snakes_ptr, depthwise_ptr, channel, channels)
    await_inputs(OVERLAP)
    where = locate(slots_ptr, ages_ptr, stream * frames, frames, reach, length)
    links = _run_chains(
        x_ptr, ring_ptr, where, stream, frame, channel, frames, dilation, length, channels, tables
    )
    for i in tl.static_range(CHAIN):
        target = out_ptr + (stream * frames + frame + i * dilation) * channels + channel
        tl.store(target, links[i], (frame + i * dilation < frames) & (channel < channels))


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
        tile = tl.dot(branch, w, tile, input_precision=FP32_MATMULS)
    tile = tile + tl.load(bias_ptr + output, output < channels) + x
    tile = activate(tile, activation_ptr, output, channels)
    tl.store(out_ptr + row * channels + output, tile, output < channels)
    where = locate(slots_ptr, ages_ptr, row, frames, reach, length)
    keep, kept = remember(ring_ptr, where, frames, reach, length, channels)
    tl.store(keep + output, x, kept & (output < channels))


def residual_unit_kernels(
    x: Tensor, unit: ResidualUnit, history: History, tile: AnyTile | None = None
) -> Tensor:
    batch, frames, channels = x.shape
    sizes = frames, unit.reach, history.ring.shape[1], channels
    tile = tile or tile_for(batch * frames, unit.weight)
    depthwise, pointwise = (unit.snakes, unit.depthwise), (unit.weight, unit.bias, unit.activation)
    if isinstance(tile, HopperUnit):
        return hopper.run_unit(tile, x, history, unit.dilation, *depthwise, *pointwise)
    if isinstance(tile, HopperTile):
        branch = hopper.run_depthwise(x, history, unit.dilation, *depthwise)
        return hopper.run_conv(tile, x, history, *pointwise, branch)

    chains = triton.cdiv(frames, CHAIN.value * unit.dilation) * unit.dilation
    out = x.new_empty(x.shape)
    if tile.stages == ONE_PASS:
        _unit_kernel[triton.cdiv(chains * CHAIN.value, tile.rows), batch](
            *(aligned(x), out, *history, *sizes[:3], unit.snakes, unit.depthwise, unit.weight),
            *(unit.bias, unit.activation, tile.rows // CHAIN.value, channels),
            num_warps=tile.warps,
            **overlap(x.device),
        )
        return out

    branch = x.new_empty(x.shape)
    width = min(128, max(16, triton.next_power_of_2(channels)))
    height = CHAIN_TILE // width
    _depthwise_kernel[triton.cdiv(batch * chains, height), triton.cdiv(channels, width)](
        *(aligned(x), branch, *history, batch, *sizes, chains, unit.snakes, unit.depthwise),
        *(height, width),
        **overlap(x.device),
    )
    _pointwise_kernel[tile.grid(batch * frames, channels)](
        *(x, branch, out, *history, batch * frames, *sizes, unit.weight, unit.bias),
        unit.activation,
        **tile.options(),
        **overlap(x.device),
    )
    return out


residual_unit = by_device(residual_unit_torch, residual_unit_kernels)
