import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from benchmarks.tune import __doc__, products, vae
from benchmarks.tune.check import is_usable
from vllm_voxtalker.kernels.plans import HOPPER_PLANS


def write_plans(plans: dict[str, list[Any]]) -> None:
    entries = (
        f'  "{key}": [\n' + ",\n".join(f"    {json.dumps(row)}" for row in rows) + "\n  ]"
        for key, rows in sorted(plans.items())
    )
    HOPPER_PLANS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("bf16", "fp8", "vae"))
    parts = parser.parse_args().parts
    layers = [layer for part in parts if part != "vae" for layer in products.layers(part == "fp8")]
    vae_layers = list(vae.layers()) if "vae" in parts else []

    cases: list[tuple[Any, list[int]]] = [(case, sizes) for four, sizes in layers for case in four]
    cases += [(case, [batch * case.frames for batch in vae.BATCHES]) for case in vae_layers]
    jobs = {
        case.variant(plan): (case, plan)
        for case, sizes in cases
        for rows in sizes
        for plan in case.candidates(rows)
    }
    # The workers also fill Triton's cache, so that timing waits for no compiler.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        verdicts = pool.map(is_usable, *zip(*jobs.values(), strict=True))
        usable = {variant for variant, verdict in zip(jobs, verdicts, strict=True) if verdict}

    plans = json.loads(HOPPER_PLANS.read_text())
    for case in vae_layers:
        plans |= vae.tune(case, usable)
    for four, sizes in layers:
        write_plans(plans := plans | products.tune(four, sizes, usable))
    write_plans(plans)


if __name__ == "__main__":
    main()
