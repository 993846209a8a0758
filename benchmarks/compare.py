"""Measures this engine, over HTTP, beside nano-vllm-voxcpm, and writes the figures as JSON.

The default server and the peer have the card in turn, with no flags. The variants start together,
each with a small cache, and are measured one at a time. A run updates the figures of its parts.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
import uvloop

from benchmarks import book, other_cards, peer
from benchmarks.random_adapter import write_adapter
from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.local_server import Server, launch
from vllm_voxtalker.bench.speed import command as speed
from vllm_voxtalker.bench.speed.workload import STANDARD, Workload

RESULTS = Path(__file__).with_name("results.json")
SETTING = "--additional-config.voxtalker"

KEY = "a-tenants-key"
ADAPTERS = ("first", "second")


class Variant(NamedTuple):
    flags: list[str]
    scenarios: list[str]
    model: str | None = None


def clients(*loads: int | str) -> list[str]:
    return [f"clients:{load}" for load in loads]


VARIANTS = {
    "other_cards": Variant(other_cards.FLAGS, clients(1, 32, 128)),
    "fp8": Variant(["--quantization", "fp8"], clients(128)),
    "int8": Variant(["--quantization", "int8_per_channel_weight_only"], clients(1, 128)),
    "ab2": Variant([f"{SETTING}.solver=ab2", f"{SETTING}.inference_timesteps=8"], clients(1, 128)),
    "lora": Variant(["--enable-lora", "--max-loras=2"], clients("1:mp3", "128:mp3"), ADAPTERS[0]),
    "cutoff": Variant([f"{SETTING}.cfg_cutoff_ratio=0.5"], clients(128)),
    "tenants": Variant([], clients("1:mp3", "128:mp3")),
    "listener": Variant([], clients(1, 32, "32:words", "32:verify")),
}
# Enough for 128 clients, in about 10 GiB.
VARIANT_SIZE = ["--max-num-seqs=160", "--kv-cache-memory-bytes=2G", "--gpu-memory-utilization=0.05"]
# Each of these sets of parts is sized for ten minutes on a slow host.
MAIN_PARTS = ["serving", "peer", "other_cards", "fp8", "int8", "ab2", "cutoff"]
MORE_PARTS = ["calls", "overload", "book", "lora", "tenants", "listener"]
PEER_CLIENTS = (1, 32, 128)
DEFAULT_SCENARIOS = [
    *clients(1, "1:mp3", 32, "32:mp3", 128, "128:mp3"),
    *(f"clients:128:{kind}" for kind in ("pcm", "sse", "opus", "aac", "flac", "wav", "speed")),
    *("poisson:60:mp3", "clip:1", "voice:1", "new-clips:64"),
]
CALLS = ["calls:500", "calls:700"]
# By flow steps, as many clients as bring a step near its longest.
PEAK_CLIENTS = {10: 512, 50: 128}
OVERLOAD = 1.5
MEAN_SECONDS = 8  # of a request's audio

Figures = dict[str, Any]


async def _play(server: Server, scenario: str, workload: Workload, model: str | None) -> Figures:
    return await speed.run(server.url, [scenario], workload=workload, model=model, api_key=KEY)


def _failure(error: CheckError) -> Figures:
    """What fails is recorded as such, so that it doesn't cost the rest of the run."""
    print(error, file=sys.stderr)
    return {"failed": str(error)}


def measure(
    server: Server, scenario: str, workload: Workload = STANDARD, model: str | None = None
) -> Figures:
    try:
        return uvloop.run(_play(server, scenario, workload, model))
    except CheckError as error:
        return {scenario: _failure(error)}


async def measure_mix(server: Server) -> Figures:
    """Half of 128 clients on each adapter, so that every step has both."""
    scenario = "clients:64:mp3"
    halves = await asyncio.gather(*(_play(server, scenario, STANDARD, a) for a in ADAPTERS))
    return {f"{scenario}:{a}": half[scenario] for a, half in zip(ADAPTERS, halves, strict=True)}


def measure_peak(server: Server, flow_steps: int) -> Figures:
    workload = Workload(seconds=12, flow_steps=flow_steps)
    return measure(server, f"clients:{PEAK_CLIENTS[flow_steps]}", workload)


def measure_overload(server: Server, flow_steps: int) -> Figures:
    """The server's peak, and then half as many arrivals again as that can serve."""
    figures = measure_peak(server, flow_steps)
    if peak := next(iter(figures.values())).get("audio_s_per_s"):
        scenario = f"overload:{round(OVERLOAD * peak / MEAN_SECONDS)}:mp3"
        figures |= measure(server, scenario, Workload(flow_steps=flow_steps))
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
    raise CheckError("The peer ended without an answer.")


def measure_peer(checkpoint: str) -> Iterator[Figures]:
    try:
        with start_peer(checkpoint) as rival:
            ask_peer(rival)
            for count in PEER_CLIENTS:
                yield {f"clients:{count}": json.loads(ask_peer(rival, count))}
    except CheckError as error:
        yield _failure(error)


def flags_of(name: str, args: argparse.Namespace, folder: Path) -> list[str]:
    flags = [*VARIANT_SIZE, *VARIANTS[name].flags]
    match name:
        case "lora":
            flags.append("--lora-modules")
            for seed, adapter in enumerate(ADAPTERS):
                path = write_adapter(folder / adapter, args.checkpoint, seed, rank=16)
                flags.append(f"{adapter}={path}")
        case "tenants":
            tenants = {"acme": {"keys": [KEY], "max_open_requests": 256}}
            (file := folder / "tenants.yaml").write_text(json.dumps(tenants))
            flags.append(f"{SETTING}.tenants_file={file}")
        case "listener":
            flags.append(f"{SETTING}.listener={args.listener}")
    return flags


def measure_variant(name: str, server: Server) -> Iterator[tuple[str, Figures]]:
    variant = VARIANTS[name]
    for scenario in variant.scenarios:
        yield name, measure(server, scenario, model=variant.model)
    if name == "lora":
        yield name, uvloop.run(measure_mix(server))


def measure_default(
    server: Server, parts: list[str], folder: Path
) -> Iterator[tuple[str, Figures]]:
    if "serving" in parts:
        for scenario in DEFAULT_SCENARIOS:
            yield "default", measure(server, scenario)
        yield "10_steps", measure_peak(server, 10)
    if "calls" in parts:
        for scenario in CALLS:
            yield "default", measure(server, scenario)
    if "overload" in parts:
        for flow_steps in PEAK_CLIENTS:
            yield f"{flow_steps}_steps", measure_overload(server, flow_steps)
    if "book" in parts:
        book.write_book(folder, book.WORDS)
        yield "book", book.measure(server.url, folder, [])


def run_all(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Figures]]:
    kernels = args.logs.resolve() / "compiled-kernels"

    def start(name: str) -> AbstractContextManager[Server]:
        flags = flags_of(name, args, folder) if name in VARIANTS else []
        env = {"TRITON_CACHE_DIR": str(kernels)}
        return launch(args.checkpoint, flags, args.logs / f"{name}.log", env)

    if set(args.parts) - {"peer", *VARIANTS}:
        if "serving" in args.parts:
            shutil.rmtree(kernels, ignore_errors=True)
        name, began = "later_start" if kernels.exists() else "first_start", time.monotonic()
        with start(name) as server:
            server.wait_until_healthy()
            yield "default", {f"{name}_s": round(time.monotonic() - began)}
            yield from measure_default(server, args.parts, folder)
    if "peer" in args.parts:
        for figures in measure_peer(args.checkpoint):
            yield "peer", figures
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(start(name)) for name in args.parts if name in VARIANTS
        }
        for name in list(servers):  # none is measured while another starts
            try:
                servers[name].wait_until_healthy()
            except CheckError as error:
                del servers[name]
                yield name, _failure(error)
        for name, server in servers.items():
            yield from measure_variant(name, server)
        for server in servers.values():
            server.process.terminate()  # so that they stop side by side


def update(results: Figures, measured: Figures) -> Figures:
    """Earlier figures stay, if they are of the same card and software, and of other parts."""
    if any(results.get(key) != measured[key] for key in ("card", "versions")):
        return measured
    return (
        results | measured | {"default": results.get("default", {}) | measured.get("default", {})}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", help="a folder from benchmarks.random_checkpoint")
    add("--parts", nargs="+", choices=MAIN_PARTS + MORE_PARTS, default=MAIN_PARTS)
    add("--more", dest="parts", action="store_const", const=MORE_PARTS, help="the other parts")
    add("--listener", default="openai/whisper-base", help="for that part")
    add("--out", type=Path, default=RESULTS)
    add("--logs", type=Path, default=Path("logs"), help="for the servers' logs and kernels")
    args = parser.parse_args()
    args.logs.mkdir(parents=True, exist_ok=True)
    tune_allocator()
    earlier = json.loads(args.out.read_text()) if args.out.exists() else {}
    measured: Figures = {
        "card": torch.cuda.get_device_name(),
        "versions": {name: version(name) for name in ("vllm", "torch", "triton", peer.PACKAGE)},
    }
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for name, figures in run_all(args, Path(folder)):
            print(f"{time.monotonic() - began:.0f} s: {name}", *figures, file=sys.stderr)
            measured.setdefault(name, {}).update(figures)
            args.out.write_text(json.dumps(update(earlier, measured), indent=1) + "\n")


if __name__ == "__main__":
    main()
