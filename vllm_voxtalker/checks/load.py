"""Checks that load does not change a server's speech. Nothing else should be using the server.

Each request of a pool is made alone, then in four patterns of arrival, then in a soak in which a
tenth of the clients hang up. No request may fail, and clips must be right as often as alone.
"""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable
from pathlib import Path

from vllm_voxtalker.checks import pool, sentences, whisper
from vllm_voxtalker.checks.findings import Findings
from vllm_voxtalker.checks.judges import Judge, TemplateJudge, WhisperJudge
from vllm_voxtalker.checks.load_run import Plan, run_load


def at_least(low: float, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) >= low:
            raise argparse.ArgumentTypeError(f"must be at least {low}")
        return kind(text)

    return number


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--templates", type=Path, help="judge the test checkpoint by this .npz, not by Whisper")
    add("--whisper", default=whisper.DEFAULT_MODEL, help="the judge's model (%(default)s)")
    add("--whisper-device", default="cpu", help="such as cuda:1 (%(default)s)")
    add("--sentences", type=Path, default=sentences.BUILT_IN, help="English ones, one a line")
    add("--pool", type=at_least(pool.MIN_SIZE), default=64, help="different requests (%(default)s)")
    add(
        "--gap-scales",
        type=at_least(0, float),
        nargs="*",
        default=[1, 0.01],
        help="run the patterns once for each of these factors on their gaps (1 0.01)",
    )
    add("--side-by-side", action="store_true", help="run the unscaled patterns at the same time")
    add("--fraction", type=at_least(0, float), default=1, help="scales the patterns' counts")
    add("--requests", type=at_least(0), default=10_000, help="in the soak (%(default)s)")
    add("--clients", type=at_least(1), default=128, help="in the soak (%(default)s)")
    add("--require-preemptions", action="store_true", help="fail if the soak preempts nothing")
    add("--timeout", type=at_least(0, float), help="stop, report and fail after this many seconds")


def read_plan(args: argparse.Namespace) -> Plan:
    judge: Judge
    if args.templates:
        judge, judges = TemplateJudge(args.templates), min(4, (os.cpu_count() or 1) // 4 + 1)
    else:
        english = tuple(sentences.read(args.sentences).get("en", ()))
        if not english:
            sys.exit(f"{args.sentences} holds no English sentence.")
        judge, judges = WhisperJudge(args.whisper, args.whisper_device, english), 1
    return Plan(
        judge=judge,
        judges=judges,
        pool=args.pool,
        gap_scales=args.gap_scales,
        side_by_side=args.side_by_side,
        fraction=args.fraction,
        requests=args.requests,
        clients=args.clients,
        require_preemptions=args.require_preemptions,
        timeout=args.timeout,
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://localhost:8000")
    parser.add_argument("--api-key", help="the server's, if it has one")
    add_plan_options(parser)
    args = parser.parse_args(argv)
    findings = Findings()
    asyncio.run(run_load(args.url, read_plan(args), findings, args.api_key))
    return findings.conclude()


if __name__ == "__main__":
    sys.exit(main())
