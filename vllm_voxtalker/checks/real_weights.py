"""Checks this engine on a checkpoint: against `voxcpm`, by Whisper's error rate, and by UTMOS."""

import argparse
import asyncio
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

from vllm_voxtalker.checks import comparison, listening, sentences, whisper
from vllm_voxtalker.checks.findings import CheckError, Findings
from vllm_voxtalker.checks.local_server import serve
from vllm_voxtalker.checks.oracle import require_voxcpm


def check(args: argparse.Namespace, findings: Findings) -> None:
    require_voxcpm()
    texts = sentences.read(args.sentences)
    if not texts:
        raise CheckError(f"{args.sentences} holds no sentence.")
    is_local = Path(args.checkpoint).is_dir()
    folder = args.checkpoint if is_local else snapshot_download(args.checkpoint)
    device = "cuda" if torch.cuda.device_count() else "cpu"

    options = comparison.ENGINE_OPTIONS | {"dtype": args.dtype}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with serve(folder, flags) as server:
        recordings = asyncio.run(listening.record(server.url, texts))

    said = comparison.say_cases(folder, args.dtype, texts)
    exact = comparison.follow_cases(folder, "float32", device, said)
    rounded = comparison.follow_cases(folder, "bfloat16", device, said)
    comparison.report(said, exact, rounded, findings)

    listener = whisper.Whisper(args.whisper, device)
    listening.report_errors(recordings, listener, args.max_error_rate, findings)
    listening.report_utmos(recordings, device, findings)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", help="a folder, or a name on the Hugging Face Hub")
    add("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="this engine's")
    add("--sentences", type=Path, default=sentences.BUILT_IN, help="English or Chinese, one a line")
    add("--whisper", default=whisper.DEFAULT_MODEL, help="the listener's model (%(default)s)")
    add("--max-error-rate", type=float, default=0.1, help="with one client (%(default)s)")
    findings = Findings()
    try:
        check(parser.parse_args(argv), findings)
    except CheckError as error:
        findings.require("whole run", False, str(error))
    return findings.conclude()


if __name__ == "__main__":
    sys.exit(main())
