"""Measures this engine, over HTTP, beside nano-vllm-voxcpm, and writes the figures as JSON.

The default server starts and is measured alone, with no flags. Then the variants and the peer
start together, each with a small cache, and are measured one at a time once all are up. A run
updates the figures of its parts.
"""

import argparse
import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import uvloop

from benchmarks import book, other_cards, peer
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


AGENT_LOADS = ["burst:400", "calls:850", "calls:1300"]
VARIANTS = {
    "sleep": Variant([f"{SETTING}.idle_sleep_seconds=3", "--max-num-seqs=512"], []),
    "other_cards": Variant(other_cards.FLAGS, clients(1, 128)),
    "fp8": Variant(["--quantization", "fp8"], clients(128)),
    "int8": Variant(["--quantization", "int8_per_channel_weight_only"], clients(1)),
    "ab2": Variant([f"{SETTING}.solver=ab2", f"{SETTING}.inference_timesteps=8"], clients(128)),
    "lora": Variant(["--enable-lora", "--max-loras=2"], clients("1:mp3", "128:mp3"), ADAPTERS[0]),
    "cutoff": Variant([f"{SETTING}.cfg_cutoff_ratio=0.5"], clients(128)),
    "tenants": Variant([], clients("1:mp3", "128:mp3")),
    "listener": Variant([], clients(1, 32, "32:words", "32:verify")),
    "one_worker": Variant(["--max-num-seqs=512", "--kv-cache-memory-bytes=8G"], AGENT_LOADS),
}
# Enough for 128 clients, in about 10 GiB. A variant's own flags come later, and so win.
VARIANT_SIZE = [
    *("--max-num-seqs=160", "--kv-cache-memory-bytes=2G"),
    *("--gpu-memory-utilization=0.05", "--api-server-count=1"),
]
PEER_BYTES = 24 << 30  # its cache then holds about ten times what 128 clients need
# The default server's parts.
SCENARIOS = {
    "serving": [
        *clients(1, "1:mp3", 32, 128),
        *(f"clients:128:{kind}" for kind in ("mp3", "opus", "aac", "flac", "wav")),
    ],
    "agents": AGENT_LOADS,
    "loads": [
        *clients("32:mp3", "128:pcm", "128:sse", "128:speed"),
        *("poisson:60:mp3", "clip:1", "voice:1", "new-clips:64"),
    ],
}
# Each of these sets of parts is sized for ten minutes on a slow host.
MAIN_PARTS = ["serving", "agents", "sleep", "other_cards", "ab2", "int8", "fp8", "cutoff", "peer"]
MORE_PARTS = ["loads", "overload", "book", "one_worker", "lora", "tenants", "listener"]
PEER_CLIENTS = (1, 32, 128)
# What takes longer than these has hung, and is recorded as failed.
SCENARIO_SECONDS, PEER_SECONDS, SLEEP_SECONDS = 120, 180, 30
# By flow steps, as many clients as bring a step near its longest.
PEAK_CLIENTS = {10: 512, 50: 128}
OVERLOAD = 1.5
MEAN_SECONDS = 8  # of a request's audio

Figures = dict[str, Any]


async def _play(server: Server, scenario: str, workload: Workload, model: str | None) -> Figures:
    async with asyncio.timeout(SCENARIO_SECONDS):
        return await speed.run(server.url, [scenario], workload=workload, model=model, api_key=KEY)


def _failure(error: Exception) -> Figures:
    """What fails is recorded as such, so that it doesn't cost the rest of the run."""
    reason = str(error) if isinstance(error, CheckError) else repr(error)
    print(reason, file=sys.stderr)
    return {"failed": reason}


def measure(
    server: Server, scenario: str, workload: Workload = STANDARD, model: str | None = None
) -> Figures:
    try:
        return uvloop.run(_play(server, scenario, workload, model))
    except Exception as error:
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


def measure_sleep(server: Server) -> Figures:
    """The first audio on waking, and the memory that the server's end frees while it sleeps."""
    import torch

    def await_sleep(count: int) -> None:
        deadline = time.monotonic() + SLEEP_SECONDS
        while server.log.read_bytes().count(b"seconds to fall asleep") < count:
            if time.monotonic() > deadline:
                raise CheckError("The server did not go to sleep.")
            time.sleep(0.1)

    await_sleep(1)
    body = {"input": "a" * 63, "max_new_tokens": 8, "response_format": "pcm"}
    headers, began = {"content-type": "application/json"}, time.perf_counter()
    request = Request(f"{server.url}/v1/audio/speech", json.dumps(body).encode(), headers)
    with urlopen(request, timeout=SLEEP_SECONDS) as reply:
        if not reply.read(1):
            raise CheckError("The server woke, and sent no audio.")
        waking = time.perf_counter() - began
        reply.read()
    await_sleep(2)
    if not torch.cuda.is_available():
        return {"first_audio_ms": round(1000 * waking)}
    used = torch.cuda.device_memory_used()
    server.process.terminate()
    server.process.wait(SLEEP_SECONDS)
    time.sleep(2)  # the driver frees the last of it
    held = (used - torch.cuda.device_memory_used()) / 2**30
    return {"first_audio_ms": round(1000 * waking), "held_gib": round(held, 2)}


@contextmanager
def start_peer(
    checkpoint: str, memory_share: float = 0.9, path: str | None = None
) -> Iterator[subprocess.Popen[str]]:
    command = [
        sys.executable,
        "-m",
        "benchmarks.peer",
        checkpoint,
        f"--memory-share={memory_share}",
    ]
    env = os.environ | ({"PYTHONPATH": path} if path else {})
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env=env, start_new_session=True, **pipes)
    try:
        yield process
    finally:
        _kill(process)
        process.communicate()


def _kill(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # the group is its own, and holds its engine


def ask_peer(process: subprocess.Popen[str], question: int | None = None) -> Figures:
    """With no question, this waits until the peer is ready."""
    assert process.stdin is not None and process.stdout is not None
    watchdog = threading.Timer(PEER_SECONDS, _kill, [process])
    watchdog.start()
    try:
        with suppress(BrokenPipeError):
            if question is not None:
                os.write(process.stdin.fileno(), b"%d\n" % question)
        for line in process.stdout:
            if line.startswith(peer.ANSWER):
                print(line, end="", file=sys.stderr)
                return json.loads(line.removeprefix(peer.ANSWER))
    finally:
        watchdog.cancel()
    _kill(process)
    return _failure(CheckError("The peer ended without an answer."))


def flags_of(name: str, args: argparse.Namespace, folder: Path) -> list[str]:
    flags = [*VARIANT_SIZE, *VARIANTS[name].flags]
    match name:
        case "lora":
            from benchmarks.random_adapter import write_adapter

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
    if name == "sleep":
        yield name, measure_sleep(server)


def measure_default(
    server: Server, parts: list[str], folder: Path
) -> Iterator[tuple[str, Figures]]:
    for part in parts:
        for scenario in SCENARIOS.get(part, ()):
            yield "default", measure(server, scenario)
    if "overload" in parts:
        for flow_steps in PEAK_CLIENTS:
            yield f"{flow_steps}_steps", measure_overload(server, flow_steps)
    if "book" in parts:
        book.write_book(folder, book.WORDS)
        yield "book", book.measure(server.url, folder, [])


def run_all(
    args: argparse.Namespace, folder: Path, card_bytes: int
) -> Iterator[tuple[str, Figures]]:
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
    variants = [name for name in args.parts if name in VARIANTS]
    with ExitStack() as stack:
        servers, rival = {name: stack.enter_context(start(name)) for name in variants}, None
        if "peer" in args.parts:
            share = min(0.9, PEER_BYTES / card_bytes)
            rival = stack.enter_context(start_peer(args.checkpoint, share, args.peer_path))
        for name in variants:  # none is measured while another starts
            try:
                servers[name].wait_until_healthy()
            except CheckError as error:
                del servers[name]
                yield name, _failure(error)
        if rival and (failure := ask_peer(rival)):
            rival = None
            yield "peer", failure
        for name, server in servers.items():
            try:
                yield from measure_variant(name, server)
            except Exception as error:
                yield name, _failure(error)
        if rival:
            for count in PEER_CLIENTS:
                yield "peer", {f"clients:{count}": ask_peer(rival, count)}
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
    import torch  # not at the top, as the clients' processes import this module too

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", help="a folder from benchmarks.random_checkpoint")
    add("--parts", nargs="+", choices=MAIN_PARTS + MORE_PARTS, default=MAIN_PARTS)
    add("--more", dest="parts", action="store_const", const=MORE_PARTS, help="the other parts")
    add("--listener", default="openai/whisper-base", help="for that part")
    add("--peer-path", help="a PYTHONPATH for the peer, if it needs other packages than ours")
    add("--out", type=Path, default=RESULTS)
    add("--logs", type=Path, default=Path("logs"), help="for the servers' logs and kernels")
    args = parser.parse_args()
    args.logs.mkdir(parents=True, exist_ok=True)
    tune_allocator()
    earlier = json.loads(args.out.read_text()) if args.out.exists() else {}
    card = torch.cuda.get_device_properties(0)
    measured: Figures = {
        "card": card.name,
        "versions": {name: version(name) for name in ("vllm", "torch", "triton", peer.PACKAGE)},
    }
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for name, figures in run_all(args, Path(folder), card.total_memory):
            print(f"{time.monotonic() - began:.0f} s: {name}", *figures, file=sys.stderr)
            measured.setdefault(name, {}).update(figures)
            args.out.write_text(json.dumps(update(earlier, measured), indent=1) + "\n")


if __name__ == "__main__":
    main()
