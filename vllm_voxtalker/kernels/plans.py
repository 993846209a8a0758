"""Which kernel and tile a layer runs with, by its weights, its row count and the card."""

import math
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from vllm_voxtalker.kernels.launch import architecture, overlap, sm_count
from vllm_voxtalker.kernels.rowwise import FP8, Rounded
from vllm_voxtalker.kernels.tables import table_for

# A matmul's plan changes only past one of these row counts.
ROW_CLASSES = (
    *(8, 16, 24, 32, 48, 64, 72, 96, 128, 192, 256, 384, 512, 704, 896, 1152, 1408, 1664, 2048),
    *(2432, 2816, 3328, 4224, 5632),
)
SHARED_BYTES = 99 * 1024  # the most that a program may have on every supported card
# Past these rows `split_k.cu` rereads so much that cuBLAS wins, for small and for large weights.
MOST_SPLIT_ROWS = {torch.bfloat16: (48, 24), FP8: (64, 64), torch.uint8: (128, 128)}
LARGE_WEIGHTS = 10_000_000
MOST_STAGED_ROWS, STAGED_BYTES = 24, 64 * 1024
ONE_PASS = 1  # as the stages of a `Tile`
VAE_TILES = (64, 128, 32, 3), (64, 64, 64, 4), (16, 64, 128, 4)  # a larger one spills registers


class Library(NamedTuple):
    """For a matmul by cuBLAS, between rowwise kernels."""

    kernel: Literal["library"]


class SplitK(NamedTuple):
    """For a matmul by `ampere/split_k.cu`."""

    kernel: Literal["split_k"]
    tiles: int  # of 16 outputs, in a program
    groups: int  # of 8 rows, in a program
    warps: int
    depth: int  # steps of 64 bytes of each row, that are read ahead
    staged: bool  # to read them into shared memory, and not into registers
    early: bool  # as in `FewRows`

    @property
    def shared_bytes(self) -> int:
        runs = self.tiles * max(self.groups, 2 * self.depth * self.staged)
        return 32 * self.warps * (16 * runs + self.groups)


class FewRows(NamedTuple):
    """For a matmul by `hopper/few_rows.cu`."""

    kernel: Literal["few_rows"]
    block_m: int  # a multiple of 8
    block_n: int  # 64 or 128
    split: int  # programs that share a tile's inputs
    lines: int  # of 128 bytes of each row, in a stage
    stages: int
    prefetch: int  # 1 to bring the weights that the stages can't hold into the L2 cache
    early: bool  # to let the next kernel start at once, and not only when the inputs have come


class ManyRows(NamedTuple):
    """For a matmul by `hopper/many_rows.cu`."""

    kernel: Literal["many_rows"]
    block_m: int  # 64 or 128 if the groups take turns, else 128 or 256
    block_n: int  # a multiple of 8, of 16 for a gate, or of 32 for a gate in FP8
    stages: int
    take_turns: bool
    shared: str  # "x" or "w" if programs pair up to read that, else ""


AnyPlan = Library | SplitK | FewRows | ManyRows


class Tile(NamedTuple):
    """For a layer of the VAE."""

    rows: int
    outputs: int
    channels: int
    warps: int
    stages: int

    def grid(self, rows: int, outputs: int) -> tuple[int, int]:
        return cdiv(rows, self.rows), cdiv(outputs, self.outputs)

    def options(self) -> dict[str, int]:
        blocks = {"BLOCK_M": self.rows, "BLOCK_N": self.outputs, "BLOCK_K": self.channels}
        return blocks | {"num_warps": self.warps, "num_stages": self.stages}


class HopperTile(NamedTuple):
    """For a convolution of two taps, or a unit in two passes, by `hopper/conv.cu`."""

    kernel: Literal["hopper_tile"]
    rows: int  # 128 or 256
    outputs: int  # a multiple of 32


class HopperUnit(NamedTuple):
    """For a unit in one pass, by `hopper/residual_unit.cu`."""

    kernel: Literal["hopper_unit"]
    stages: int
    resident: int  # programs that share an SM
    pipelined: bool  # to make the next tile's branch under this one's matmul


AnyTile = Tile | HopperTile | HopperUnit

LIBRARY = Library("library")


def plan_for(x: Tensor | Rounded, weight: Tensor) -> AnyPlan:
    """From the card's table if it has one, and else by rule."""
    if x.dtype != torch.bfloat16:
        return LIBRARY
    tuned = _tuned(weight, len(x))
    return read_plan(tuned) if tuned else plan_by_rule(len(x), weight)


def plan_by_rule(rows: int, weight: Tensor) -> Library | SplitK:
    outputs, inputs = weight.shape
    is_few = rows <= MOST_SPLIT_ROWS[weight.dtype][weight.numel() > LARGE_WEIGHTS]
    return split_k_for(rows, weight) if is_few and outputs % 64 == inputs % 128 == 0 else LIBRARY


def split_k_for(rows: int, weight: Tensor) -> SplitK:
    rows = next((most for most in ROW_CLASSES if rows <= most), rows)
    return _split_k(rows, *weight.shape, weight.dtype, weight.device)


@cache
def _split_k(
    rows: int, outputs: int, inputs: int, dtype: torch.dtype, device: torch.device
) -> SplitK:
    sms, row_size = sm_count(device), 1 if dtype == FP8 else 2

    def programs(tiles: int, groups: int) -> int:
        return cdiv(rows, 8 * groups) * cdiv(outputs, 16 * tiles)

    def busiest(tile: tuple[int, int]) -> int:
        """The bytes that an SM reads for each input. Starting a program costs about 32."""
        height = cdiv(rows, cdiv(rows, 8 * tile[1]))
        read = 16 * tile[0] * dtype.itemsize + height * row_size
        return cdiv(programs(*tile), sms) * (read + 32)

    # With fewer rows to reread, more and smaller programs keep the memory busier.
    staged = overlap(device)["OVERLAP"] and rows <= MOST_STAGED_ROWS
    widest = 1 if rows <= 8 else 2 if rows <= 24 else 4
    if dtype.itemsize == 1 and (rows > 8 or not staged):
        widest *= 2
    tiles, groups = min(product((1, 2, 4)[: widest.bit_length()], (1, 2, 3, 4)), key=busiest)
    crowd = programs(tiles, groups) / sms
    warps = (16 if crowd <= 1 else 8 if crowd <= 1.5 else 4) if tiles == 1 else 8 >> (crowd > 1)
    return fitted_split_k(tiles, groups, warps, staged, inputs, dtype)


def fitted_split_k(
    tiles: int, groups: int, warps: int, staged: bool, inputs: int, dtype: torch.dtype
) -> SplitK:
    """With no more warps than can share the inputs, and a depth that leaves space for others."""
    all_steps, runs = inputs * dtype.itemsize // 64, 2 if dtype == torch.uint8 else 1
    warps = math.gcd(warps, all_steps >> staged)
    registers = min(128, 1024 // warps) - 4 * tiles * groups
    depth = registers // (4 * groups * runs + (0 if staged else 8 * tiles))
    if staged:
        depth = min(depth, 4 * dtype.itemsize, STAGED_BYTES // (1024 * warps * tiles)) // 2 * 2
    depth = min(max(2, depth), all_steps // warps)
    return SplitK("split_k", tiles, groups, warps, depth, staged, staged)


def read_plan(fields: list[Any]) -> AnyPlan:
    kinds = {"library": Library, "split_k": SplitK, "few_rows": FewRows, "many_rows": ManyRows}
    return kinds[fields[0]](*fields)


def tile_for(rows: int, weight: Tensor) -> AnyTile:
    """`weight` is a convolution's [taps, outputs, channels], or a unit's [channels, channels]."""
    if tuned := _tuned(weight, rows):
        kinds: dict[str, type[AnyTile]] = {"hopper_tile": HopperTile, "hopper_unit": HopperUnit}
        return kinds.get(tuned[0], Tile)(*tuned)
    outputs, channels = (max(16, next_power_of_2(size)) for size in weight.shape[-2:])
    if weight.itemsize > 2:  # the clips' encoder, whose every length must find its tile compiled
        return Tile(64, min(128, outputs), 32, 4 if architecture(weight.device) == 90 else 8, 3)
    if weight.shape in ((32, 32), (64, 64), (128, 128)):
        return Tile(4096 // channels, channels, channels, 4, ONE_PASS)
    # The largest tile that leaves work for every SM.
    for m, n, k, stages in VAE_TILES:
        tile = Tile(m, min(n, outputs), min(k, channels), 4, stages)
        programs = math.prod(tile.grid(rows, weight.shape[-2]))
        if rows >= m and programs >= 0.9 * sm_count(weight.device):
            break
    return tile


def shape_key(weight: Tensor) -> str:
    return f"{'x'.join(map(str, weight.shape))} {str(weight.dtype).removeprefix('torch.')}"


def _tuned(weight: Tensor, rows: int) -> list[Any] | None:
    if not (choices := table_for(weight.device).get(shape_key(weight))):
        return None
    return next((plan for most_rows, plan in choices if rows <= most_rows), choices[-1][1])
