"""Times `voxtalker dataset`. Other options go to the command.

With the folder of the random checkpoint, it compares the command with `LLM.generate` on the same
rows. With `--scale`, a stand-in for the engine answers at once, and what is left is the cost of
the driver, Ray and the files. Both write to $TMPDIR: 1 MB for a row, or 4 kB with `--scale`.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import shutil
import string
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa

from vllm_voxtalker.dataset import command
from vllm_voxtalker.dataset.engine import Spoken
from vllm_voxtalker.dataset.folder import WritingStep
from vllm_voxtalker.entrypoints.cli.main import main

# 25 words take 10 s. They are short because a character is a token here, where a word nearly is.
WORDS, PATCHES = 25, (40, 85)
TIMED_CARD = [
    "--worker-extension-cls=benchmarks.timed_card.worker.Timed",
    "--max-num-seqs=512",
    "--max-num-batched-tokens=16384",
]


class TimedStep(WritingStep):
    """Notes when each batch began and ended, by the clock and by the actor's CPU time."""

    def __call__(self, batch: pa.Table) -> pa.Table:
        began = time.time(), time.process_time()
        outcomes = super().__call__(batch)
        with self._path.with_name("times").open("a") as times:
            times.write(json.dumps([*began, time.time(), time.process_time()]) + "\n")
        return outcomes


class NoEngine:
    def __init__(self, args: argparse.Namespace) -> None:
        pass

    def close(self) -> None:
        pass

    def say(self, requests: Mapping[int, Any]) -> Iterator[tuple[int, Spoken]]:
        facts = {"duration": 10.0, "finish_reason": "stop", "fingerprint": "0" * 32}
        for key, request in requests.items():
            yield key, Spoken(b"RIFF", facts | {"seed": request["seed"]})


class NoEngineStep(TimedStep):
    engine_class = NoEngine


def make_rows(count: int) -> Iterator[dict[str, Any]]:
    """The random checkpoint never stops, so each row has a length."""
    draw = random.Random(0)
    for number in range(count):
        letters = draw.choices(string.ascii_lowercase, k=2 * WORDS)
        words = ("".join(letters[2 * at : 2 * at + 1 + at % 2]) for at in range(WORDS))
        text, patches = f"{' '.join(words).capitalize()}.", draw.randint(*PATCHES)
        yield {"id": f"row-{number}", "text": text, "max_new_tokens": patches}


def time_generate(checkpoint: str, count: int) -> dict[str, float]:
    from vllm import LLM

    from vllm_voxtalker import audio_of, make_params

    rows, llm = list(make_rows(count)), LLM(checkpoint)
    params = [make_params(seed=0, max_new_tokens=row["max_new_tokens"]) for row in rows]
    began = time.time()
    outputs = llm.generate([row["text"] for row in rows], params, use_tqdm=False)
    seconds = time.time() - began
    audio = sum(audio_of(output).seconds for output in outputs)
    llm.llm_engine.engine_core.shutdown()
    return {"audio_s": round(audio), "audio_s_per_s": round(audio / seconds, 1)}


def time_command(step: str, count: int, options: list[str]) -> dict[str, float]:
    from benchmarks import dataset  # by a name that Ray's workers can import too

    os.environ["PYTHONPATH"] = f"{Path(__file__).parents[1]}:{os.environ.get('PYTHONPATH', '')}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "rows.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in make_rows(count))
        began = time.time()
        with mock.patch.object(command, "WritingStep", getattr(dataset, step)):
            if main(["dataset", file.name, "-o", str(folder / "out"), *options]):
                raise RuntimeError("The command failed.")
        whole, usage = time.time() - began, resource.getrusage(resource.RUSAGE_SELF)
        with (folder / "out/metadata.jsonl").open() as listed:
            audio = sum(json.loads(line)["duration"] for line in listed)
        times = map(json.loads, (folder / "times").read_text().splitlines())
        starts, cpu_starts, ends, cpu_ends = zip(*times, strict=True)
    saying = max(ends) - min(starts)
    return {
        "rows": count,
        "audio_s": round(audio),
        "audio_s_per_s": round(audio / saying, 1),
        "first_row_to_last_file_s": round(saying, 1),
        "whole_s": round(whole, 1),
        "actor_cpu_ms_per_row": round(1000 * (max(cpu_ends) - min(cpu_starts)) / count, 2),
        "driver_cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "driver_peak_mib": usage.ru_maxrss >> 10,
    }


def apart(name: str, function: Callable[..., dict[str, float]], *arguments: Any) -> float:
    """In a process of its own, which has its own peak of memory and leaves the GPU empty."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments).result()
    print(json.dumps({name: result}), flush=True)
    return result["audio_s_per_s"]


def on_timed_card(count: int, options: list[str]) -> None:
    from benchmarks.random_checkpoint import write_tokenizer
    from benchmarks.timed_card.__main__ import TINY

    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("*token*"), dirs_exist_ok=True)
        write_tokenizer(Path(folder))
        flags = ["--model", folder, f"--vllm-flags={' '.join(TIMED_CARD)}"]
        apart("command", time_command, "TimedStep", count, flags + options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("checkpoint", nargs="?")
    add("--scale", type=int, nargs="+", metavar="ROWS", help="such as 100000 1000000")
    add("--timed-card", action="store_true", help="a worker that only takes an H200's time")
    parser.add_argument("--rows", type=int, default=1536)
    args, options = parser.parse_known_args()
    if args.scale:
        for count in args.scale:
            apart("command", time_command, "NoEngineStep", count, options)
    elif args.timed_card:
        on_timed_card(args.rows, options)
    else:
        flags = ["--model", args.checkpoint, *options]
        ours = apart("command", time_command, "TimedStep", args.rows, flags)
        plain = apart("LLM.generate", time_generate, args.checkpoint, args.rows)
        print(json.dumps({"share": round(ours / plain, 3)}))
