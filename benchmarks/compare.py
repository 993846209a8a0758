"""Measures this engine, over HTTP, beside nano-vllm-voxcpm, and writes the figures as JSON.

The peer and the variants start together, to save time. The default server starts after them, with
no flags but the address, and takes the memory that is left. They are then measured one at a time,
while the rest stand idle.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
import uvloop

from benchmarks import other_cards, peer
from benchmarks.random_adapter import write_adapter
from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.checks.bench import command as speed
from vllm_voxtalker.checks.bench.workload import STANDARD, Workload
from vllm_voxtalker.checks.findings import CheckError
from vllm_voxtalker.checks.local_server import Server, launch

RESULTS = Path(__file__).with_name("results.json")
CONFIGS = Path(__file__).resolve().parents[1] / "stage_configs"

# vLLM would otherwise give the whole card to one server's cache.
SHARING = ["--kv-cache-memory-bytes", "2G", "--gpu-memory-utilization", "0.05"]
SLOTS = ["--max-num-seqs", "128"]


class Variant(NamedTuple):
    flags: list[str]
    clients: tuple[int, ...]
    model: str | None = None
    seconds: float | None = None  # a longer window, for a slow server


def config(name: str) -> list[str]:
    return ["--config", str(CONFIGS / f"{name}.yaml")]


VARIANTS = {
    "other_cards": Variant([*other_cards.FLAGS, *SLOTS], (1, 32, 128)),
    "fp8": Variant(["--quantization", "fp8", *SLOTS], (128,)),
    "lora": Variant(["--enable-lora", "--max-loras", "2", *SLOTS], (1, 128), model="first"),
    "small_gpu": Variant(config("small_gpu"), (32,)),
    "low_latency": Variant(config("low_latency"), (32,)),
    "high_throughput": Variant([*config("high_throughput"), *SLOTS], (128,)),
    "eager": Variant(["--enforce-eager", *SLOTS], (1,), seconds=15),
}
PEER_CLIENTS = (1, 32, 128)
DEFAULT_SCENARIOS = [
    *(f"clients:{clients}{kind}" for clients in (1, 32, 128) for kind in ("", ":mp3")),
    *(f"clients:128:{kind}" for kind in ("pcm", "sse", "opus", "aac", "flac", "wav", "speed")),
    *("poisson:60:mp3", "clip:1", "voice:1", "new-clips:64"),
]
# By flow steps, as many clients as bring a step near its longest.
PEAK_CLIENTS = {10: 512, 50: 128}
OVERLOAD = 1.5
MEAN_SECONDS = 8  # of a request's audio

Figures = dict[str, Any]


def measure(
    server: Server, scenario: str, workload: Workload = STANDARD, model: str | None = None
) -> Figures:
    """A scenario that fails is recorded as such, so that it doesn't cost the rest of the run."""
    try:
        return uvloop.run(speed.run(server.url, [scenario], workload=workload, model=model))
    except CheckError as error:
        print(error, file=sys.stderr)
        return {scenario: {"failed": str(error)}}


def measure_overload(server: Server, flow_steps: int) -> Figures:
    """The server's peak, and then half as many arrivals again as that can serve."""
    workload, scenario = Workload(flow_steps=flow_steps), f"clients:{PEAK_CLIENTS[flow_steps]}"
    figures = measure(server, scenario, replace(workload, seconds=12))
    if peak := figures[scenario].get("audio_s_per_s"):
        figures |= measure(
            server, f"overload:{round(OVERLOAD * peak / MEAN_SECONDS)}:mp3", workload
        )
    return figures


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


def run_all(checkpoint: str, names: Sequence[str], logs: Path) -> Iterator[tuple[str, Figures]]:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        rival = running.enter_context(start_peer(checkpoint))

        def start(name: str, flags: list[str]) -> Server:
            return running.enter_context(launch(checkpoint, flags, logs / f"{name}.log"))

        servers = {
            name: start(name, flags_of(VARIANTS[name], checkpoint, folder)) for name in names
        }
        ask_peer(rival)
        for server in servers.values():
            server.wait_until_healthy()
        started, default = time.monotonic(), start("default", [])
        default.wait_until_healthy()
        yield "default", {"start_s": round(time.monotonic() - started)}

        for flow_steps in PEAK_CLIENTS:
            yield f"{flow_steps}_steps", measure_overload(default, flow_steps)
        for scenario in DEFAULT_SCENARIOS:
            yield "default", measure(default, scenario)
        for clients in PEER_CLIENTS:
            yield "peer", {f"clients:{clients}": json.loads(ask_peer(rival, clients))}
        for name, server in servers.items():
            _, counts, model, seconds = VARIANTS[name]
            for clients in counts:
                yield name, measure(server, f"clients:{clients}", Workload(seconds=seconds), model)
        for server in (default, *servers.values()):
            server.process.terminate()  # all at once, rather than as each is waited for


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
