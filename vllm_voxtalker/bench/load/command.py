"""Checks that load does not change a server's speech."""

import argparse
import asyncio
import os

from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.findings import CheckError, Findings
from vllm_voxtalker.bench.load.judges import Judge, TemplateJudge, WhisperJudge
from vllm_voxtalker.bench.load.run import LoadPlan, run_load


def read_plan(args: argparse.Namespace) -> LoadPlan:
    if args.lock and not args.unruly:
        raise CheckError("--lock is only for --unruly.")
    judge: Judge
    if args.templates:
        judge, judges = TemplateJudge(args.templates), min(4, (os.cpu_count() or 1) // 4 + 1)
    else:
        english = tuple(sentences.read(args.sentences, args.encoding).get("en", ()))
        if not english:
            raise CheckError(f"{args.sentences} holds no English sentence.")
        judge, judges = WhisperJudge(args.whisper, args.whisper_device, english), 1
    return LoadPlan(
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
        unruly_seconds=args.unruly,
        voices_folder=args.lock,
    )


def run(args: argparse.Namespace) -> int:
    findings = Findings()
    asyncio.run(run_load(args.url, read_plan(args), findings, args.api_key))
    return findings.conclude()
