"""Starts a server, runs the load check on it, and also requires flat memory and a clean log."""

import argparse
import asyncio
import re
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.watched_load.memory import MemoryWatch
from vllm_voxtalker.bench.findings import CheckError, Findings
from vllm_voxtalker.bench.load.command import read_plan
from vllm_voxtalker.bench.load.run import LoadPlan, run_load
from vllm_voxtalker.bench.load.tally import commonest
from vllm_voxtalker.bench.local_server import HOST, Server, serve
from vllm_voxtalker.bench.options import add_plan_options

_COMPLAINT = re.compile(r"warning|error|critical|fatal|traceback|exception", re.IGNORECASE)
_SET_UP = re.compile(r"Graph capturing finished|KV cache size")
_TAIL = 3000


def check_log(log: str, findings: Findings) -> None:
    complaints = [line for line in log.splitlines() if _COMPLAINT.search(line)]
    details = commonest(complaints)
    if (start := log.find("Traceback")) >= 0:
        details += ["The first traceback:", *log[start : start + _TAIL].splitlines()]
    measured = f"{len(complaints)} warnings or errors in {len(log.splitlines())} lines"
    findings.require("clean log after start-up", not complaints, measured, details)


def watch(server: Server, plan: LoadPlan, findings: Findings) -> None:
    started = server.log.stat().st_size
    memory = MemoryWatch(server.process.pid)
    try:
        asyncio.run(run_load(server.url, plan, findings, on_tenth=memory.read))
    finally:
        if (status := server.process.poll()) is not None:
            findings.require("server alive", False, f"it exited with status {status}")
        check_log(server.log.read_bytes()[started:].decode(errors="replace"), findings)
        if plan.requests:
            memory.report(findings)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--serve", type=shlex.split, action="extend", default=[], help="as --serve='--dtype auto'"
    )
    parser.add_argument("--log", type=Path, help="keep the server's log in this file")
    add_plan_options(parser)
    args = parser.parse_args(argv)
    findings, start = Findings(), time.monotonic()
    try:
        with ExitStack() as stack:
            if args.unruly:
                folder = args.lock or stack.enter_context(tempfile.TemporaryDirectory())
                args.lock = Path(folder)
                args.serve.append(f"--additional-config.voxtalker.voices_folder={folder}")
                args.serve.append(f"--additional-config.voxtalker.allowed_clip_networks+={HOST}")
            plan = read_plan(args)
            server = stack.enter_context(serve(args.checkpoint, args.serve, args.log))
            lines = server.log.read_text(errors="replace").splitlines()
            set_up = [line.rpartition("] ")[2] for line in lines if _SET_UP.search(line)]
            findings.note("start-up", f"{time.monotonic() - start:.0f} s", set_up)
            watch(server, plan, findings)
    except CheckError as error:
        findings.require("start-up", False, str(error))
    return findings.conclude()


if __name__ == "__main__":
    sys.exit(main())
