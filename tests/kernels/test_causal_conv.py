from functools import partial

import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, on_hopper, relative_error
from vllm_voxtalker.kernels import causal_conv, residual_unit
from vllm_voxtalker.kernels.causal_conv import Conv
from vllm_voxtalker.kernels.history import History, ring_length
from vllm_voxtalker.kernels.plans import HopperTile, Tile, tile_for
from vllm_voxtalker.kernels.residual_unit import ResidualUnit

# Frames a chunk, and channels. Chunks are both shorter and longer than what a layer looks back.
if HAS_GPU:
    UNITS = [(32, 1024), (192, 512), (960, 256), (1920, 128), (3840, 64), (7680, 32), (70, 6)]
    CONVS = [
        (4, 64, 2048, 7, False),
        (4, 2048, 8192, 2, True),
        (32, 1024, 3072, 2, True),
        (192, 512, 1280, 2, True),
        (960, 256, 256, 2, True),
        (1920, 128, 128, 2, True),
        (3840, 64, 64, 2, True),
        (480, 512, 16, 2, False),
        (2560, 1, 128, 7, False),
    ]
    STREAMS = [3, 11, 37]
else:
    UNITS = [(32, 160), (150, 6)]
    CONVS = [
        (4, 16, 160, 7, False),
        (4, 48, 40, 2, True),
        (30, 6, 1, 7, True),
        (9, 1, 12, 7, False),
    ]
    STREAMS = [3]
UNITS += [(20, 16), (150, 16)]
DTYPES = {torch.float16: 2e-3} | ({} if HAS_GPU else {torch.float32: 1e-5})


def draw_unit(draw, channels, dilation, dtype=torch.float16):
    alphas = draw(2, channels)
    alphas[0, 0] = alphas[1, 1] = 0
    snakes = torch.stack((alphas, 1 / (alphas + 1e-9)), 1).flatten(0, 1)
    weight = draw(channels, channels, dtype=dtype, scale=channels**-0.5)
    activation = draw(4, channels) if dilation == 9 else None
    taps = draw(8, channels, scale=0.4)
    return ResidualUnit(snakes, taps, dilation, weight, draw(channels), activation)


def hoppers_unit(unit):
    """The kernel for the most rows, whatever the count."""
    tile = tile_for(1 << 30, unit.weight)
    if isinstance(tile, Tile):
        pytest.skip("the table has only Triton's kernels for this layer")
    return partial(residual_unit.residual_unit_kernels, tile=tile)


def check_streams(draw, layer, kernel, definition, frames, channels, streams):
    """Streams join, sit out and give way to new ones; each must equal its one-shot result."""
    dtype = layer.weight.dtype
    ring = torch.full((streams, ring_length(layer.reach, frames), channels), torch.nan)
    ring = ring.to(DEVICE, dtype)
    live = {slot: ([], []) for slot in range(streams)}
    ended = []
    for step in range(6):
        if step == 3:
            ended.append(live[1])
            live[1] = [], []
        slots = [slot for slot in reversed(range(streams)) if (slot + step) % 4]
        ages = [len(live[slot][0]) for slot in slots]
        x = draw(len(slots), frames, channels, dtype=dtype)
        history = History(ring, *torch.tensor([slots, ages], device=DEVICE).clone().unbind())
        for slot, given, got in zip(slots, x, kernel(x, layer, history), strict=True):
            live[slot][0].append(given)
            live[slot][1].append(got)

    zero = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    for given, got in [*ended, *live.values()]:
        whole = torch.cat(given).float()[None]
        fresh = whole.new_zeros(1, ring_length(layer.reach, whole.shape[1]), channels)
        wanted = definition(whole, layer, History(fresh, zero, zero))[0]
        assert relative_error(torch.cat(got), wanted) < DTYPES[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("streams", STREAMS)
@pytest.mark.parametrize("dilation", [1, 9])
@pytest.mark.parametrize(("frames", "channels"), UNITS)
def test_residual_unit(draw, frames, channels, dilation, streams, dtype):
    unit = draw_unit(draw, channels, dilation, dtype)
    kernel = residual_unit.residual_unit_kernels
    if channels == 16:  # no table names this width
        kernel = partial(kernel, tile=Tile(128, 16, 16, 4, residual_unit.ONE_PASS))
    check_streams(draw, unit, kernel, residual_unit.residual_unit_torch, frames, channels, streams)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("streams", STREAMS)
@pytest.mark.parametrize(("frames", "channels", "outputs", "taps", "activated"), CONVS)
def test_conv(draw, frames, channels, outputs, taps, activated, streams, dtype):
    weight = draw(taps, outputs, channels, dtype=dtype, scale=channels**-0.5)
    conv = Conv(weight, draw(outputs), draw(4, outputs) if activated else None)
    kernels = causal_conv.conv_kernels, causal_conv.conv_torch
    check_streams(draw, conv, *kernels, frames, channels, streams)


@on_hopper
@pytest.mark.parametrize("dilation", [1, 3, 9])
@pytest.mark.parametrize(
    ("frames", "channels"), [*UNITS[:6], (96, 512), (5, 256), (101, 64), (1, 32), (77, 32)]
)
def test_hoppers_residual_unit(draw, frames, channels, dilation):
    unit = draw_unit(draw, channels, dilation)
    kernels = hoppers_unit(unit), residual_unit.residual_unit_torch
    check_streams(draw, unit, *kernels, frames, channels, 11)


@on_hopper
@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize(
    ("frames", "channels", "outputs", "tile"),
    [
        (4, 2048, 8192, (256, 128)),
        (192, 512, 1280, (256, 128)),
        (3840, 64, 64, (256, 64)),
        (6, 128, 128, (128, 64)),
    ],
)
def test_hoppers_conv(draw, frames, channels, outputs, tile, activated):
    weight = draw(2, outputs, channels, dtype=torch.float16, scale=channels**-0.5)
    conv = Conv(weight, draw(outputs), draw(4, outputs) if activated else None)
    kernel = partial(causal_conv.conv_kernels, tile=HopperTile("hopper_tile", *tile))
    check_streams(draw, conv, kernel, causal_conv.conv_torch, frames, channels, 37)


@on_hopper
@pytest.mark.parametrize(("frames", "channels"), [(32, 1024), (960, 256), (7680, 32), (77, 32)])
def test_a_stream_that_is_not_finite_spoils_no_other(draw, frames, channels):
    unit = draw_unit(draw, channels, 9)
    x = draw(5, frames, channels, dtype=torch.float16)
    ring = draw(5, ring_length(unit.reach, frames), channels, dtype=torch.float16)
    x[1::2] = ring[1::2] = torch.nan
    slots = torch.arange(5, device=DEVICE)
    assert hoppers_unit(unit)(x, unit, History(ring, slots, slots))[::2].isfinite().all()
