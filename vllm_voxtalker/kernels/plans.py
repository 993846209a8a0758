"""Which kernel and tile a matrix product runs with, by its shape and card."""

import json
import math
from bisect import bisect_left
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import torch

# A product is planned for the first of these row counts that holds it.
ROW_CLASSES = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 704, 1024, 1408, 2048, 2816, 5632)
HOPPER_PLANS = Path(__file__).with_name("hopper_plans.json")


class Plan(NamedTuple):
    """`library` is cuBLAS between rowwise kernels; the other two are in `matmul`."""

    kernel: Literal["library", "streaming", "persistent"]
    block_m: int = 0
    block_n: int = 0
    block_k: int = 0
    warps: int = 0
    stages: int = 0
    programs_per_core: int = 1


LIBRARY = Plan("library")


def shape_key(outputs: int, inputs: int, dtype: torch.dtype) -> str:
    return f"{outputs}x{inputs} {str(dtype).removeprefix('torch.')}"


@cache
def _hopper_plans() -> dict[str, list[list]]:
    """One plan for each row class, by `shape_key`. `benchmarks/tune_matmul.py` writes the file."""
    return json.loads(HOPPER_PLANS.read_text())


@cache
def plan_for(rows: int, outputs: int, inputs: int, dtype: torch.dtype, architecture: int) -> Plan:
    tuned = _hopper_plans().get(shape_key(outputs, inputs, dtype))
    if tuned and architecture == 90:
        return Plan(*tuned[min(bisect_left(ROW_CLASSES, rows), len(tuned) - 1)])
    if rows <= 32 and dtype == torch.bfloat16 and outputs % 32 == inputs % 16 == 0:
        # This tile fits the 99 kB of shared memory that the smallest supported cards have.
        return Plan("streaming", 32, 32, math.gcd(inputs, 128), 4, 4)
    return LIBRARY
