"""Serves a timed stand-in for the random checkpoint on an H200. Other options go to vLLM."""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.random_checkpoint import write_tokenizer
from vllm_voxtalker.bench.local_server import launch
from vllm_voxtalker.engine.shared.scheduling import DEFAULT_STEP_SECONDS

TINY = Path(__file__).parents[2] / "tests/data/tiny-voxcpm2"
FLAGS = [
    "--worker-extension-cls=benchmarks.timed_card.worker.Timed",
    "--max-num-seqs=512",
    "--max-num-batched-tokens=16384",
    f"--additional-config.voxtalker.max_step_seconds={DEFAULT_STEP_SECONDS}",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--log", type=Path, help="where to keep vLLM's log")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("*token*"), dirs_exist_ok=True)
        write_tokenizer(Path(folder))
        with launch(folder, FLAGS + flags, args.log, port=args.port) as server:
            server.wait_until_healthy()
            print(f"Serving at {server.url}, as process {server.process.pid}.", flush=True)
            server.process.wait()
