"""Launches the VAE's kernels of this folder. They take fp16 alone."""

import math
import struct
from functools import cache

from torch import Tensor
from triton import cdiv

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.history import History, aligned
from vllm_voxtalker.kernels.hopper import SHARED_BYTES, source_of
from vllm_voxtalker.kernels.hopper.matmuls import multiply_macro
from vllm_voxtalker.kernels.launch import sm_count
from vllm_voxtalker.kernels.plans import HopperTile, HopperUnit

# As `residual_unit.cu` has them.
STRANDS, STEPS, LEAD = 4, 16, 8
NARROWEST = 64  # tile

DEPTHWISE_THREADS = 128
DEPTHWISE_STEPS = 24


@cache
def unit_source(plan: HopperUnit, channels: int) -> str:
    return source_of(
        *("vae.cuh", "branch.cuh", "residual_unit.cu"),
        CHANNELS=channels,
        STAGES=plan.stages,
        RESIDENT=plan.resident,
        PIPELINED=plan.pipelined,
        **multiply_macro(STRANDS * STEPS, "f16"),
    )


@cache
def depthwise_source(channels: int) -> str:
    return source_of(
        *("vae.cuh", "branch.cuh", "depthwise.cu"),
        CHANNELS=channels,
        STEPS=DEPTHWISE_STEPS,
        THREADS=DEPTHWISE_THREADS,
    )


@cache
def conv_source(tile: HopperTile, channels: int, taps: int, steps: int) -> str:
    lines = tile.rows + (taps - 1) * tile.rows // steps + taps * tile.outputs
    return source_of(
        *("vae.cuh", "conv.cu"),
        CHANNELS=channels,
        TAPS=taps,
        STEPS=steps,
        BLOCK_M=tile.rows,
        BLOCK_N=tile.outputs,
        STAGES=SHARED_BYTES // (128 * lines + 16),
        **multiply_macro(tile.outputs, "f16"),
    )


def run_unit(
    plan: HopperUnit, x: Tensor, history: History, dilation: int, *tables: Tensor | None
) -> Tensor:
    """`tables` are the unit's snakes, depthwise, weight, bias and activation."""
    batch, frames, channels = x.shape
    x, out, width = aligned(x), x.new_empty(x.shape), max(NARROWEST, channels)
    span = LEAD + 4 * cdiv(cdiv(frames, width // channels), 4 * dilation)
    steps = batch * span - LEAD
    stretches = STRANDS * plan.resident * sm_count(x.device) // dilation
    tiles = cdiv(cdiv(steps, stretches) + LEAD, STEPS)
    programs = cdiv(cdiv(steps, tiles * STEPS - LEAD) * dilation, STRANDS)
    size = programs, 2 * width, 2 * width * (width + plan.stages * STRANDS * STEPS)
    unit = _chunks(x, history, 6 * dilation) + _pack((out, *tables), dilation, span, tiles)
    nvrtc.launch(unit_source(plan, channels), x.device, size, unit)
    return out


def run_depthwise(x: Tensor, history: History, dilation: int, *tables: Tensor) -> Tensor:
    """`tables` are the unit's snakes and depthwise."""
    batch, frames, channels = x.shape
    x, out, stretches = aligned(x), x.new_empty(x.shape), cdiv(frames, DEPTHWISE_STEPS * dilation)
    programs = batch * stretches * dilation * channels // (2 * DEPTHWISE_THREADS)
    unit = _chunks(x, history, 6 * dilation) + _pack((out, *tables), dilation, stretches)
    nvrtc.launch(depthwise_source(channels), x.device, (programs, DEPTHWISE_THREADS, 0), unit)
    return out


def run_conv(
    tile: HopperTile,
    x: Tensor,
    history: History,
    weight: Tensor,
    bias: Tensor,
    activation: Tensor | None,
    branch: Tensor | None = None,
) -> Tensor:
    """Two taps on `x`; or with a `branch`, one tap on that, added to `x`."""
    (batch, frames, channels), outputs = x.shape, len(bias)
    x, out = aligned(x), x.new_empty(batch, frames, outputs)
    factor, taps = (x, 2) if branch is None else (branch, 1)
    layer = _chunks(x, history, taps - 1) + _pack((factor, weight, bias, activation, out), outputs)
    programs = min(cdiv(batch * frames, tile.rows) * outputs // tile.outputs, sm_count(x.device))
    source = conv_source(tile, channels, taps, math.gcd(frames, tile.rows // 8))
    nvrtc.launch(source, x.device, (programs, 384, SHARED_BYTES), layer)
    return out


def _chunks(x: Tensor, history: History, reach: int) -> bytes:
    return _pack((x, *history), *x.shape[:2], reach, history.ring.shape[1])


def _pack(tensors: tuple[Tensor | None, ...], *sizes: int) -> bytes:
    addresses = map(nvrtc.address_of, tensors)
    return struct.pack(f"{len(tensors)}P{len(sizes)}i0P", *addresses, *sizes)
