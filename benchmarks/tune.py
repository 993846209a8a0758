"""Times every candidate plan on this Hopper GPU, and rewrites the kernels' table of plans."""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from benchmarks.timing import graph_ms
from vllm_voxtalker.kernels import causal_conv, residual_unit
from vllm_voxtalker.kernels.history import History, ring_length
from vllm_voxtalker.kernels.linear import Matrix, linear_torch, run_plan
from vllm_voxtalker.kernels.plans import HOPPER_PLANS, LIBRARY, ROW_CLASSES, Plan, Tile, shape_key

# Each new plan is one more kernel to compile at start, so it has to earn its place.
WORTHWHILE_GAIN = 0.97
COLD_CACHE_BYTES = 100e6  # weights are rotated through this much memory, twice the L2 cache
VAE_BATCHES = (2, 16, 128)


@dataclass(frozen=True)
class Product:
    outputs: int
    inputs: int
    role: str  # "qkv", "gate" or "add"
    most_rows: int
    fp8: bool

    @property
    def repeats(self) -> int:
        return max(6, int(COLD_CACHE_BYTES / (self.outputs * self.inputs * (2 - self.fp8))))

    @property
    def sizes(self) -> list[int]:
        return [rows for rows in ROW_CLASSES if rows <= self.most_rows]

    def candidates(self, rows: int) -> Iterator[Plan]:
        yield LIBRARY
        deep = 2 if self.fp8 else 1  # the same bytes in a tile
        for m, n, k in product((16, 32, 64, 128), (8, 16, 32, 64, 128, 256), (64, 128, 256, 512)):
            stage_bytes = 2 * (m + n) * k
            programs = -(-rows // m) * (self.outputs // n)
            sliced = m <= 32
            fits = 16_000 <= stage_bytes <= 49_152 and (k >= 256 if sliced else 16 <= n <= 4 * m)
            if fits and m < 2 * rows and rows <= 12 * m and 60 <= programs <= (400 if sliced else 800):
                warps = 8 if m * n > 128 * 128 or k == 512 else 4
                # At half the shared memory, the next kernel can start beside this one.
                depths = {min(8, budget // stage_bytes + sliced) for budget in (110_000, 200_000)}
                for stages, prefetch in product(depths - {2}, range(1 + (rows <= 256))):
                    kernel: Any = "sliced" if sliced else "streaming"
                    yield Plan(kernel, m, n, k * deep, warps, stages, prefetch)
        if rows >= 256:
            for m, n, warps, stages, per_core in (
                (128, 256, 8, 3, 1),
                (128, 256, 8, 4, 1),
                (256, 128, 8, 4, 1),
                (128, 128, 4, 3, 2),
                (128, 128, 8, 3, 2),
                (128, 128, 4, 6, 1),
                (64, 256, 4, 5, 1),
                (64, 128, 4, 4, 2),
                (128, 64, 4, 4, 2),
                (64, 64, 4, 6, 2),
            ):
                yield Plan("persistent", m, n, 64 * deep, warps, stages, 0, per_core)

    def build(self, rows: int) -> tuple[torch.Tensor, Callable[[Any], Any], Callable[[Any], Any]]:
        """The weights; a check that gives a plan's error; and the work to time."""
        matrices = _matrices(self)
        x = torch.randn(rows, self.inputs, device="cuda").bfloat16()
        stream = x.new_zeros(rows, self.outputs) if self.role == "add" else None
        wanted = linear_torch(x, matrices[0]).float()

        def error(plan: Plan) -> float:
            got = run_plan(plan, x, matrices[0], None if stream is None else stream.zero_())
            return float((got - wanted).norm() / wanted.norm())

        def work(plan: Plan) -> None:
            for matrix in matrices:
                run_plan(plan, x, matrix, stream)

        return matrices[0].weight, error, work


@lru_cache(1)
def _matrices(case: Product) -> list[Matrix]:
    weight = (torch.randn(case.outputs, case.inputs, device="cuda") / 32).bfloat16()
    matrix = Matrix(weight, None if case.role == "add" else 1e-5, case.role == "gate")
    matrix = matrix.quantized() if case.fp8 else matrix
    return [replace(matrix, weight=matrix.weight.clone()) for _ in range(case.repeats)]


@dataclass(frozen=True)
class VaeLayer:
    frames: int
    channels: int
    outputs: int
    taps: int | None  # None for a residual unit
    repeats: int = 4

    @property
    def sizes(self) -> list[int]:
        return [batch * self.frames for batch in VAE_BATCHES]

    def candidates(self, rows: int) -> Iterator[Tile]:
        for m, n, k in product((16, 64, 128, 256), (16, 32, 64, 128, 256), (32, 64, 128)):
            wide_enough = min(self.outputs, 32 if rows < 2048 else 64) <= n <= max(self.outputs, 16)
            deep_enough = min(self.channels, 64) <= k <= self.channels
            small = (m > 16 or rows < 2048) and m < 4 * rows and (m + n) * k <= 384 * 64
            if wide_enough and deep_enough and small and m * n <= 128 * 256:
                for warps in (4, 8):
                    if m * n <= 128 * 32 * warps and (warps == 4 or m * n >= 128 * 64):
                        yield from (Tile(m, n, k, warps, stages) for stages in (2, 4))

    def build(self, rows: int) -> tuple[torch.Tensor, Callable[[Any], Any], Callable[[Any], Any]]:
        def draw(*shape: int) -> torch.Tensor:
            return torch.randn(shape, device="cuda")

        channels, bias, batch = self.channels, draw(self.outputs), rows // self.frames
        weight = (draw(self.taps or 1, self.outputs, channels) / channels**0.5).half()
        layer: Any
        definition: Any
        kernel: Any
        if self.taps is None:
            layer = residual_unit.ResidualUnit(
                draw(4, channels), draw(8, channels), 3, weight[0], bias
            )
            definition, kernel = (
                residual_unit.residual_unit_torch,
                residual_unit.residual_unit_triton,
            )
        else:
            layer = causal_conv.Conv(weight, bias)
            definition, kernel = causal_conv.conv_torch, causal_conv.conv_triton
        x = draw(batch, self.frames, channels).half()
        ring = draw(batch, ring_length(layer.reach, self.frames), channels).half()
        slots = torch.arange(batch, device="cuda")
        history = History(ring, slots, slots + 0)
        wanted = definition(x, layer, history).float()

        def error(tile: Tile) -> float:
            return float((kernel(x, layer, history, tile) - wanted).norm() / wanted.norm())

        def work(tile: Tile) -> None:
            for _ in range(self.repeats):
                kernel(x, layer, history, tile)

        return layer.weight, error, work


Case = Product | VaeLayer


def cases(parts: list[str]) -> Iterator[Case]:
    for part in parts:
        if part == "vae":
            yield VaeLayer(4, 64, 2048, 7)
            frames, channels = 4, 2048
            for stride in (8, 6, 5, 2, 2, 2):
                yield VaeLayer(frames, channels, stride * channels // 2, 2)
                frames, channels = frames * stride, channels // 2
                yield VaeLayer(frames, channels, channels, None)
            yield VaeLayer(frames, channels, 1, 7)
            continue
        for hidden, ffn, most_rows in ((1024, 4096, 5632), (2048, 6144, 1024)):
            yield Product(2560, hidden, "qkv", most_rows, part == "fp8")
            yield Product(hidden, 2048, "add", most_rows, part == "fp8")
            yield Product(2 * ffn, hidden, "gate", most_rows, part == "fp8")
            yield Product(hidden, ffn, "add", most_rows, part == "fp8")


def compile_ahead(job: tuple[Case, Any]) -> bool:
    """Fill Triton's cache from a worker process. False if the plan can't be built."""
    case, plan = job
    try:
        case.build(case.sizes[0])[1](plan)
    except (OutOfResources, RuntimeError) as error:
        print(f"{plan} is left out: {str(error)[:60]}", flush=True)
        return False
    return True


def variant(case: Case, plan: Any) -> tuple[Any, ...]:
    """Jobs with the same value compile to the same kernel."""
    if isinstance(case, Product):
        return case.role, case.fp8, plan._replace(prefetch=0)
    return case.taps is None, case.outputs == 1, plan


def tune(case: Case, fits: dict[Any, bool], log: Any) -> tuple[str, list[list[Any]]]:
    chosen: list[list[Any]] = []
    for rows in case.sizes:
        weight, error, work = case.build(rows)
        times = {}
        for plan in case.candidates(rows):
            if not fits[variant(case, plan)]:
                continue
            if not (wrong := error(plan)) < 0.02:
                print(f"{plan} is left out: it is off by {wrong:.2g} for {case}, {rows} rows")
                continue
            times[plan] = 1000 * graph_ms(partial(work, plan), 3) / case.repeats
        print(json.dumps([shape_key(weight), rows, list(times.items())]), file=log, flush=True)
        best = min(times, key=times.__getitem__)
        if chosen and times[best] > WORTHWHILE_GAIN * times.get(chosen[-1][1], float("inf")):
            best = chosen.pop()[1]
        chosen.append([rows, best])
    print(shape_key(weight), f"{times[best]:.1f} us at {rows} rows", flush=True)
    return shape_key(weight), chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("bf16", "fp8", "vae"))
    parser.add_argument("--log", type=Path, default=os.devnull, help="gets every time, in µs")
    args = parser.parse_args()
    todo = list(cases(args.parts))
    jobs = {
        variant(case, plan): (case, plan)
        for case in todo
        for rows in case.sizes
        for plan in case.candidates(rows)
    }
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        fits = dict(zip(jobs, pool.map(compile_ahead, jobs.values()), strict=True))
    print(f"compiled {len(jobs)} variants", flush=True)
    plans = json.loads(HOPPER_PLANS.read_text())
    with args.log.open("w") as log:
        for case in todo:
            plans.update([tune(case, fits, log)])
            write_plans(plans)


def write_plans(plans: dict[str, list[list[Any]]]) -> None:
    entries = (
        f'  "{key}": [\n' + ",\n".join(f"    {json.dumps(row)}" for row in rows) + "\n  ]"
        for key, rows in sorted(plans.items())
    )
    HOPPER_PLANS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
