"""Tiles for the VAE decoder's matmuls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import torch

from vllm_voxtalker.kernels import causal_conv, residual_unit
from vllm_voxtalker.kernels.history import History, ring_length
from vllm_voxtalker.kernels.hopper.vae import NARROWEST
from vllm_voxtalker.kernels.launch import architecture
from vllm_voxtalker.kernels.plans import ONE_PASS, AnyTile, HopperTile, HopperUnit, Tile, shape_key
from vllm_voxtalker.kernels.tables import Table
from vllm_voxtalker.kernels.tuning.matmuls import CARD
from vllm_voxtalker.kernels.tuning.timing import graph_ms

BATCHES = (2, 16, 128)
# Each new tile is one more kernel to compile at start, so it has to earn its place.
WORTHWHILE_GAIN = 0.9


@dataclass(frozen=True)
class VaeLayer:
    frames: int
    channels: int
    outputs: int
    taps: int | None  # None for a residual unit

    def candidates(self, rows: int) -> Iterator[AnyTile]:
        if architecture(CARD) == 90:
            yield from self.hopper_candidates()
        for m, n, k in product((16, 64, 128, 256), (16, 32, 64, 128, 256), (32, 64, 128)):
            wide_enough = min(self.outputs, 32 if rows < 2048 else 64) <= n <= max(self.outputs, 16)
            deep_enough = min(self.channels, 64) <= k <= self.channels
            small = (m > 16 or rows < 2048) and m < 4 * rows and (m + n) * k <= 384 * 64
            if wide_enough and deep_enough and small and m * n <= 128 * 256:
                for warps in (4, 8):
                    if m * n <= 128 * 32 * warps and (warps == 4 or m * n >= 128 * 64):
                        yield from (Tile(m, n, k, warps, stages) for stages in (2, 4))
        if self.taps is None and self.channels <= 256:
            for warps, share in product((4, 8, 16), (2, 4)):  # of a chain's channels, for a thread
                m = 32 * warps * share // self.channels * residual_unit.CHAIN.value
                if 32 <= m <= 512:
                    yield Tile(m, self.channels, self.channels, warps, ONE_PASS)

    def hopper_candidates(self) -> Iterator[HopperTile | HopperUnit]:
        if self.taps is None and self.channels <= 256:
            width = max(NARROWEST, self.channels)
            for pipelined in (False, True):
                yield HopperUnit("hopper_unit", 3 if width == 256 else 4, 256 // width, pipelined)
        elif self.taps in (None, 2):
            for m, n in product((128, 256), (64, 128)):
                if self.outputs % n == 0:
                    yield HopperTile("hopper_tile", m, n)

    def variant(self, tile: AnyTile) -> tuple[Any, ...]:
        """Tiles with the same value compile to the same kernel."""
        return (self.taps is None if isinstance(tile, Tile) else self), tile

    def error(self, tile: AnyTile) -> float:
        _, definition, kernel = _build(self, 3)
        wanted = definition().float()
        return float((kernel(tile) - wanted).norm() / wanted.norm())


@lru_cache(1)
def _build(
    case: VaeLayer, batch: int
) -> tuple[torch.Tensor, Callable[..., Any], Callable[..., Any]]:
    """The weights, and the layer's definition and kernel, bound to their inputs."""
    draw, channels = partial(torch.randn, device="cuda"), case.channels
    weight = (draw(case.taps or 1, case.outputs, channels) / channels**0.5).half()
    layer: Any
    functions: tuple[Any, Any]
    if case.taps is None:
        alpha = draw(2, channels)
        tables = torch.stack((alpha, 1 / alpha), 1).flatten(0, 1), draw(8, channels)
        layer = residual_unit.ResidualUnit(*tables, 3, weight[0], draw(channels))
        functions = residual_unit.residual_unit_torch, residual_unit.residual_unit_kernels
    else:
        layer = causal_conv.Conv(weight, draw(case.outputs))
        functions = causal_conv.conv_torch, causal_conv.conv_kernels
    x = draw(batch, case.frames, channels).half()
    ring = draw(batch, ring_length(layer.reach, case.frames), channels).half()
    slots = torch.arange(batch, device="cuda")
    inputs = x, layer, History(ring, slots, slots)
    return layer.weight, partial(functions[0], *inputs), partial(functions[1], *inputs)


def layers() -> Iterator[VaeLayer]:
    yield VaeLayer(4, 64, 2048, 7)
    frames, channels = 4, 2048
    for stride in (8, 6, 5, 2, 2, 2):
        yield VaeLayer(frames, channels, stride * channels // 2, 2)
        frames, channels = frames * stride, channels // 2
        yield VaeLayer(frames, channels, channels, None)
    yield VaeLayer(frames // 16, 16 * channels, 16, 2)


def tune(case: VaeLayer, usable: set[Any]) -> Table:
    chosen: list[Any] = []
    for batch in BATCHES:
        weight, _, kernel = _build(case, batch)
        times = {
            tile: graph_ms(partial(_repeat, kernel, tile), 3)
            for tile in case.candidates(batch * case.frames)
            if case.variant(tile) in usable
        }
        best = min(times, key=times.__getitem__)
        if chosen and times[best] > WORTHWHILE_GAIN * times.get(chosen[-1][1], float("inf")):
            best = chosen.pop()[1]
        chosen.append([batch * case.frames, best])
    return {shape_key(weight): chosen}


def _repeat(kernel: Callable[[AnyTile], Any], tile: AnyTile) -> None:
    for _ in range(4):
        kernel(tile)
