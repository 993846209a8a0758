"""Compiles and checks every candidate, then times those that work."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from tqdm import tqdm
from triton.runtime.errors import OutOfResources

from vllm_voxtalker.kernels.tables import Table
from vllm_voxtalker.kernels.tuning import matmuls, vae

MOST_ERROR = 0.02
WORKER_BYTES = 5 << 28  # of the card's memory, for each process that compiles


def search(parts: Sequence[str], cores: int) -> Table:
    """Plans for the full-size model's parts: any of `bf16`, `fp8` and `vae`."""
    layers = [layer for part in parts if part != "vae" for layer in matmuls.layers(part == "fp8")]
    vae_layers = list(vae.layers()) if "vae" in parts else []
    cases: list[tuple[Any, list[int]]] = [(case, sizes) for four, sizes in layers for case in four]
    cases += [(case, [batch * case.frames for batch in vae.BATCHES]) for case in vae_layers]
    usable = _find_usable(cases, cores)

    table: Table = {}
    with tqdm(desc="Timing", total=len(vae_layers) + sum(len(s) for _, s in layers)) as progress:
        for case in vae_layers:
            table |= vae.tune(case, usable)
            progress.update()
        for four, sizes in layers:
            table |= matmuls.tune(four, sizes, usable, progress.update)
    return table


def _find_usable(cases: list[tuple[Any, list[int]]], cores: int) -> set[Any]:
    """The workers also fill Triton's cache, so that timing waits for no compiler."""
    jobs = {
        case.variant(plan): (case, plan)
        for case, sizes in cases
        for rows in sizes
        for plan in case.candidates(rows)
    }
    free, _ = torch.cuda.mem_get_info()
    workers = max(1, min(cores, free // WORKER_BYTES))
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        verdicts = pool.map(_is_usable, *zip(*jobs.values(), strict=True))
        shown = tqdm(verdicts, "Compiling", len(jobs))
        return {variant for verdict, variant in zip(shown, jobs, strict=True) if verdict}


def _is_usable(case: Any, plan: Any) -> bool:
    """Whether the plan compiles, fits the card and gives the right result."""
    try:
        return case.error(plan) < MOST_ERROR
    except torch.OutOfMemoryError:
        raise
    except (OutOfResources, RuntimeError):
        return False
