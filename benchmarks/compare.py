"""Measures this engine, over HTTP, beside nano-vllm-voxcpm, and writes the figures as JSON.

The peer and the variants start together, to save time, and are measured one at a time while the
rest stand idle. The default server then runs alone, with no flags but the address and the log's:
once with empty caches, to time that start, and again for its scenarios.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
import uvloop

from benchmarks import peer
from benchmarks.random_adapter import write_adapter
from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.checks.bench import command as speed
from vllm_voxtalker.checks.bench.workload import Workload
from vllm_voxtalker.checks.findings import CheckError
from vllm_voxtalker.checks.local_server import Server, launch

RESULTS = Path(__file__).with_name("results.json")
CONFIGS = Path(__file__).resolve().parents[1] / "stage_configs"

QUIET = ["--disable-uvicorn-access-log"]
# vLLM would otherwise give the whole card to one server's cache.
SHARING = ["--kv-cache-memory-bytes", "2G", "--gpu-memory-utilization", "0.05", *QUIET]
SLOTS = ["--max-num-seqs", "128"]


class Variant(NamedTuple):
    flags: list[str]
    clients: tuple[int, ...]
    model: str | None = None
    seconds: float | None = None  # a longer window, for a slow server


def config(name: str) -> list[str]:
    return ["--config", str(CONFIGS / f"{name}.yaml")]


VARIANTS = {
    "graphs": Variant(SLOTS, (1, 2, 4, 32, 128)),
    "eager": Variant(["--enforce-eager", *SLOTS], (1, 2, 4), seconds=15),
    "lora": Variant(["--enable-lora", "--max-loras", "2", *SLOTS], (1, 128), model="first"),
    "fp8": Variant(["--quantization", "fp8", *SLOTS], (128,)),
    "small_gpu": Variant(config("small_gpu"), (32,)),
    "low_latency": Variant(config("low_latency"), (32,)),
    "high_throughput": Variant([*config("high_throughput"), *SLOTS], (128,)),
}
PEER_CLIENTS = (1, 32, 128)
DEFAULT_SCENARIOS = [
    *(f"clients:{clients}" for clients in (1, 32, 128, 512)),
    *("clip:1", "new-clips:64", "poisson:60", "clip:32", "voice:1"),
]
CACHES = ("TRITON_CACHE_DIR", "VLLM_CACHE_ROOT", "CUDA_CACHE_PATH")

Figures = dict[str, Any]


def measure(
    server: Server, scenario: str, model: str | None = None, seconds: float | None = None
) -> Figures:
    """A scenario that fails is recorded as such, so that it doesn't cost the rest of the run."""
    workload = Workload(seconds=seconds)
    try:
        return uvloop.run(speed.run(server.url, [scenario], workload=workload, model=model))
    except CheckError as error:
        print(error, file=sys.stderr)
        return {scenario: {"failed": str(error)}}


def measure_default(checkpoint: str, log: Path) -> Iterator[Figures]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: f"{folder}/{name}" for name in CACHES}
        for start, scenarios in (("cold", []), ("cached", DEFAULT_SCENARIOS)):
            started = time.monotonic()
            with launch(checkpoint, QUIET, log, caches) as server:
                server.wait_until_healthy()
                yield {f"{start}_start_s": round(time.monotonic() - started)}
                for scenario in scenarios:
                    yield measure(server, scenario)


@contextmanager
def start_peer(checkpoint: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "benchmarks.peer", checkpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as p:
        yield p  # it ends when its input does


def ask_peer(process: subprocess.Popen[str], question: int | None = None) -> str:
    assert process.stdout is not None
    if question is not None:
        print(question, file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(peer.ANSWER):
            print(line, end="", file=sys.stderr)
            return line.removeprefix(peer.ANSWER)
    raise RuntimeError("The peer ended without an answer.")


def flags_of(variant: Variant, checkpoint: str, folder: Path) -> list[str]:
    flags = [*variant.flags, *SHARING]
    if variant.model:
        names = enumerate((variant.model, "second"))
        modules = [f"{n}={write_adapter(folder / n, checkpoint, i, rank=16)}" for i, n in names]
        flags += ["--lora-modules", *modules]
    return flags


def measure_variants(
    checkpoint: str, names: Sequence[str], logs: Path
) -> Iterator[tuple[str, Figures]]:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        rival = running.enter_context(start_peer(checkpoint))
        stacks = {name: running.enter_context(ExitStack()) for name in names}
        servers = {
            name: stack.enter_context(
                launch(
                    checkpoint, flags_of(VARIANTS[name], checkpoint, folder), logs / f"{name}.log"
                )
            )
            for name, stack in stacks.items()
        }
        ask_peer(rival)
        for server in servers.values():
            server.wait_until_healthy()
        for clients in PEER_CLIENTS:
            yield "peer", {f"clients:{clients}": json.loads(ask_peer(rival, clients))}
        for name, server in servers.items():
            _, counts, model, seconds = VARIANTS[name]
            for clients in counts:
                yield name, measure(server, f"clients:{clients}", model, seconds)
        if "small_gpu" in stacks:
            used = torch.cuda.device_memory_used()
            stacks.pop("small_gpu").close()
            time.sleep(2)  # the driver frees a process's memory just after it ends
            freed = used - torch.cuda.device_memory_used()
            yield "small_gpu", {"gpu_memory_gib": round(freed / 2**30, 1)}
        for server in servers.values():
            server.process.terminate()  # all at once, rather than as each is waited for


def run_all(checkpoint: str, names: Sequence[str], logs: Path) -> Iterator[tuple[str, Figures]]:
    yield from measure_variants(checkpoint, names, logs)
    for figures in measure_default(checkpoint, logs / "default.log"):
        yield "default", figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder from benchmarks.random_checkpoint")
    parser.add_argument(
        "--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS), help="10 GiB each"
    )
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="for the servers' logs")
    args = parser.parse_args()
    args.logs.mkdir(parents=True, exist_ok=True)
    tune_allocator()
    results: dict[str, Any] = {
        "card": torch.cuda.get_device_name(),
        "versions": {name: version(name) for name in ("vllm", "torch", "triton", peer.PACKAGE)},
    }
    for name, figures in run_all(args.checkpoint, args.variants, args.logs):
        results.setdefault(name, {}).update(figures)
        args.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
