"""Which kernel and tile a layer runs with, by its weights, its row count and the card."""

from typing import Any, Literal, NamedTuple

import triton
from torch import Tensor

from vllm_voxtalker.kernels.rowwise import Rounded
from vllm_voxtalker.kernels.tables import table_for

# A matrix product's plan changes only past one of these row counts.
ROW_CLASSES = (
    *(8, 16, 24, 32, 48, 64, 72, 96, 128, 192, 256, 384, 512, 704, 896, 1152, 1408, 1664, 2048),
    *(2432, 2816, 3328, 4224, 5632),
)


class Plan(NamedTuple):
    """For a matrix product. `library` is cuBLAS between rowwise kernels; see `matmul`."""

    kernel: Literal["library", "sliced", "streaming"]
    block_m: int = 0
    block_n: int = 0
    block_k: int = 0
    warps: int = 0
    stages: int = 0
    prefetch: int = 0  # 1 to fetch the weights ahead
    fuses_norm: bool = False  # to scale the result, and never write the normalised rows


class FewRows(NamedTuple):
    """For a matrix product by `hopper/few_rows.cu`."""

    kernel: Literal["few_rows"]
    block_m: int  # a multiple of 8
    block_n: int  # 64 or 128
    split: int  # programs that share a tile's inputs
    lines: int  # of 128 bytes of each row, in a stage
    stages: int
    prefetch: int  # 1 to bring the weights that the stages can't hold into the L2 cache
    early: bool  # to let the next kernel start at once, and not only when the inputs have come


class ManyRows(NamedTuple):
    """For a matrix product by `hopper/many_rows.cu`."""

    kernel: Literal["many_rows"]
    block_m: int  # 64 or 128 if the groups take turns, else 128 or 256
    block_n: int  # a multiple of 8, of 16 for a gate, or of 32 for a gate in FP8
    stages: int
    take_turns: bool
    shared: str  # "x" or "w" if programs pair up to read that, else ""


AnyPlan = Plan | FewRows | ManyRows


class Tile(NamedTuple):
    """For a layer of the VAE."""

    rows: int
    outputs: int
    channels: int
    warps: int
    stages: int

    def grid(self, rows: int, outputs: int) -> tuple[int, int]:
        return triton.cdiv(rows, self.rows), triton.cdiv(outputs, self.outputs)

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
    resident: int  # programs that share a core
    pipelined: bool  # to make the next tile's branch under this one's product


AnyTile = Tile | HopperTile | HopperUnit

LIBRARY = Plan("library")


def plan_for(x: Tensor | Rounded, weight: Tensor) -> AnyPlan:
    """Where nothing has been measured, cuBLAS is the safer choice."""
    tuned = _tuned(weight, len(x)) if x.dtype.itemsize == 2 else None
    return read_plan(tuned) if tuned else LIBRARY


def read_plan(fields: list[Any]) -> AnyPlan:
    kinds: dict[str, type[AnyPlan]] = {"few_rows": FewRows, "many_rows": ManyRows}
    return kinds.get(fields[0], Plan)(*fields)


def tile_for(rows: int, weight: Tensor) -> AnyTile:
    if tuned := _tuned(weight, rows):
        kinds: dict[str, type[AnyTile]] = {"hopper_tile": HopperTile, "hopper_unit": HopperUnit}
        return kinds.get(tuned[0], Tile)(*tuned)
    return Tile(64, min(128, max(16, triton.next_power_of_2(weight.shape[-2]))), 32, 4, 3)


def shape_key(weight: Tensor) -> str:
    return f"{'x'.join(map(str, weight.shape))} {str(weight.dtype).removeprefix('torch.')}"


def _tuned(weight: Tensor, rows: int) -> list[Any] | None:
    if not (choices := table_for(weight.device).get(shape_key(weight))):
        return None
    return next((plan for most_rows, plan in choices if rows <= most_rows), choices[-1][1])
