"""Measures this engine, over HTTP, beside nano-vllm-voxcpm, and writes the figures as JSON.

The default server runs first, alone and with no flags but the address. The other engines then
start together, to save time, and are measured one at a time while the rest stand idle.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import uvloop

from benchmarks import peer
from vllm_voxtalker.audio.allocator import keep_freed_buffers
from vllm_voxtalker.checks import speed
from vllm_voxtalker.checks.local_server import Server, launch

RESULTS = Path(__file__).with_name("results.json")
CONFIGS = Path(__file__).resolve().parents[1] / "stage_configs"

QUIET = ["--disable-uvicorn-access-log"]
# vLLM would otherwise give the whole card to one server's cache.
SHARING = ["--gpu-memory-utilization", "0.1", *QUIET]
SMALL_CACHE = ["--kv-cache-memory-bytes", "2G", "--max-num-seqs", "128", *SHARING]

DEFAULT_SCENARIOS = [
    *(f"clients:{clients}" for clients in (1, 2, 4, 8, 32, 64, 128, 512)),
    *("poisson:60", "clip:1", "voice:1", "clip:64", "new-clips:64"),
]
PEER_CLIENTS = (1, 8, 32, 128)
VARIANTS = {
    "fp8": (["--quantization", "fp8", *SMALL_CACHE], ["clients:1", "clients:128"]),
    "eager": (["--enforce-eager", *SMALL_CACHE], ["clients:1", "clients:2", "clients:4"]),
    "small_gpu": (["--config", str(CONFIGS / "small_gpu.yaml"), *SHARING], ["clients:32"]),
    "high_throughput": (
        ["--config", str(CONFIGS / "high_throughput.yaml"), *SMALL_CACHE],
        ["clients:128"],
    ),
}


def measure(server: Server, scenarios: list[str]) -> dict[str, Any]:
    server.wait_until_healthy()
    return uvloop.run(speed.run(server.url, scenarios))


def measure_default(
    checkpoint: str, scenarios: list[str], log: Path | None = None
) -> dict[str, Any]:
    started = time.monotonic()
    with launch(checkpoint, QUIET, log) as server:
        server.wait_until_healthy()
        return {"start_s": round(time.monotonic() - started)} | measure(server, scenarios)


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


def run_all(checkpoint: str, logs: Path) -> Iterator[tuple[str, Any]]:
    yield "card", torch.cuda.get_device_name()
    yield "versions", {name: version(name) for name in ("vllm", "torch", "triton", peer.PACKAGE)}
    yield "default", measure_default(checkpoint, DEFAULT_SCENARIOS, logs / "default.log")
    with ExitStack() as running:
        rival = running.enter_context(start_peer(checkpoint))
        stacks = {name: running.enter_context(ExitStack()) for name in VARIANTS}
        servers = {
            name: stacks[name].enter_context(launch(checkpoint, flags, logs / f"{name}.log"))
            for name, (flags, _) in VARIANTS.items()
        }
        for server in servers.values():
            server.wait_until_healthy()
        ask_peer(rival)
        yield "peer", {f"clients:{n}": json.loads(ask_peer(rival, n)) for n in PEER_CLIENTS}
        for name, (_, scenarios) in VARIANTS.items():
            figures = measure(servers[name], scenarios)
            used = torch.cuda.device_memory_used()
            stacks[name].close()
            time.sleep(2)  # the driver frees a process's memory just after it ends
            freed = used - torch.cuda.device_memory_used()
            yield name, figures | {"gpu_memory_gib": round(freed / 2**30, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder from benchmarks.random_checkpoint")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="for the servers' logs")
    args = parser.parse_args()
    args.logs.mkdir(parents=True, exist_ok=True)
    keep_freed_buffers()
    results = {}
    for name, figures in run_all(args.checkpoint, args.logs):
        results[name] = figures
        args.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
