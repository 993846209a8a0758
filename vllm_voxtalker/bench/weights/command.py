"""Checks this engine on a checkpoint: against `voxcpm`, by Whisper's error rate, and by UTMOS."""

import argparse
import asyncio
import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download

from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.findings import CheckError, Findings
from vllm_voxtalker.bench.local_server import serve
from vllm_voxtalker.bench.weights import comparison, listening
from vllm_voxtalker.bench.weights.oracle import require_voxcpm
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.workers.listener.whisper import Whisper

_LOSSY_SETTINGS = "solver", "inference_timesteps", "cfg_cutoff_ratio"


def lossy_options(args: argparse.Namespace) -> dict[str, Any]:
    """As `LLM` takes them. A setting at its default is not lossy."""
    given = {name: value for name in _LOSSY_SETTINGS if (value := vars(args)[name]) is not None}
    try:
        settings = Settings.from_additional_config({"voxtalker": given})
    except ValueError as error:
        raise CheckError(str(error)) from None
    options: dict[str, Any] = {"quantization": args.quantization} if args.quantization else {}
    if changed := settings.model_dump(include=set(given), exclude_defaults=True):
        options["additional_config"] = {"voxtalker": changed}
    return options


def check(args: argparse.Namespace, findings: Findings) -> None:
    require_voxcpm()
    lossy = lossy_options(args)
    options = comparison.ENGINE_OPTIONS | {"dtype": args.dtype} | lossy
    texts = sentences.read(args.sentences, args.encoding)
    if not texts:
        raise CheckError(f"{args.sentences} holds no sentence.")
    folder = _folder_of(args.checkpoint)
    device = "cuda" if torch.cuda.device_count() else "cpu"

    flags = [
        f"--{name.replace('_', '-')}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in options.items()
    ]
    with serve(folder, flags) as server:
        recordings = asyncio.run(listening.record(server.url, texts))

    said = comparison.say_cases(folder, options, texts)
    exact = comparison.follow_cases(folder, "float32", device, said)
    rounded = comparison.follow_cases(folder, "bfloat16", device, said)
    comparison.report(said, exact, rounded, findings, is_lossy=bool(lossy))

    listener = Whisper(args.whisper, device)
    listening.report_errors(recordings, listener, args.max_error_rate, findings)
    listening.report_utmos(recordings, device, findings)


def run(args: argparse.Namespace) -> int:
    findings = Findings()
    try:
        check(args, findings)
    except CheckError as error:
        findings.require("whole run", False, str(error))
    return findings.conclude()


def _folder_of(checkpoint: str) -> str:
    try:
        return checkpoint if Path(checkpoint).is_dir() else snapshot_download(checkpoint)
    except (OSError, ValueError) as error:
        raise CheckError(f"{checkpoint} is no folder, and can't be downloaded: {error}") from error
