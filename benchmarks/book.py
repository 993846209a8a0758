"""Times `voxtalker book` on a long book, against a server that has the random checkpoint.

That model never stops, so every passage is cut at the length that its words would take. A clip of
noise stands for the narrator's, which would run away. Other options go to the command.
"""

import argparse
import csv
import json
import random
import resource
import string
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
import soundfile

from vllm_voxtalker.client.outcome import Status

WORDS = 100_000
# 25 words take 9 s. They are short because a character is a token here, where a word nearly is.
SENTENCE_WORDS, SENTENCE_PATCHES = 25, 56
PARAGRAPH_SENTENCES, CHAPTER_SENTENCES = 4, 200
CLIP_RATE, CLIP_SECONDS = 16_000, 10


def write_book(folder: Path, words: int) -> None:
    """Anew each time, or the server's caches would have it."""
    with (folder / "book.md").open("w") as book:
        for number in range(words // SENTENCE_WORDS):
            if number % CHAPTER_SENTENCES == 0:
                book.write(f"\n\n# Chapter number {number // CHAPTER_SENTENCES + 1}")
            lengths = [1 + index % 2 for index in range(SENTENCE_WORDS - 1)]
            sentence = " ".join(
                "".join(random.choices(string.ascii_lowercase, k=n)) for n in lengths
            )
            book.write(" " if number % PARAGRAPH_SENTENCES else "\n\n")
            book.write(f"{sentence.capitalize()} now.")
    noise = np.random.default_rng().normal(0, 0.05, CLIP_RATE * CLIP_SECONDS)
    soundfile.write(folder / "clip.flac", noise, CLIP_RATE)


def resident_mib(process: psutil.Process) -> tuple[int, int]:
    """Of the command's own process, and of it with its encoders."""
    sizes = []
    with suppress(psutil.Error):
        for each in (process, *process.children()):
            sizes.append(each.memory_info().rss >> 20)
    return sum(sizes[:1]), sum(sizes)


def measure(url: str, folder: Path, options: list[str]) -> dict[str, Any]:
    command = [
        sys.executable,
        "-m",
        "vllm_voxtalker",
        "book",
        str(folder / "book.md"),
        "--url",
        url,
    ]
    command += ["-o", str(folder / "book.m4b"), "--ref-audio", str(folder / "clip.flac")]
    command += ["--max-new-tokens", str(SENTENCE_PATCHES), "--subtitles", "srt", *options]
    messages: list[tuple[float, str]] = []
    memory, own_cpu = [], 0.0

    def listen(stream: IO[str]) -> None:
        messages.extend((time.time(), line) for line in stream)

    began = time.time()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        (listener := threading.Thread(target=listen, args=[running.stderr])).start()
        process = psutil.Process(running.pid)
        while running.poll() is None:
            memory.append(resident_mib(process))
            with suppress(psutil.Error):
                own_cpu = sum(process.cpu_times()[:2])
            time.sleep(0.2)
        whole = time.time() - began
        listener.join()
    if running.returncode not in (Status.DONE, Status.CUT_SHORT):
        sys.exit("".join(line for _, line in messages[-30:]))

    parts = folder / "book.m4b.parts"
    first_asked = next(at for at, line in messages if "Passages to say" in line)
    speaking = max(part.stat().st_mtime for part in parts.glob("*.flac")) - first_asked
    with (parts / "index.tsv").open() as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    audio = sum(soundfile.info(part).duration for part in parts.glob("*.flac"))  # with no pauses
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    tenths = [part.max(axis=0) for part in np.array_split(memory, min(10, len(memory)))]
    return {
        "passages": len(rows),
        "audio_s": round(audio),
        "before_speaking_s": round(first_asked - began, 1),
        "speaking_s": round(speaking, 1),
        "whole_s": round(whole, 1),
        "speaking_audio_s_per_s": round(audio / speaking, 1),
        "whole_audio_s_per_s": round(audio / whole, 1),
        "cpu_s_per_hour": round(3600 * cpu / audio, 1),
        "own_process_cpu_s_per_hour": round(3600 * own_cpu / audio, 1),
        "peak_mib_by_tenth": [int(total) for _, total in tenths],
        "own_process_peak_mib_by_tenth": [int(own) for own, _ in tenths],
        "m4b_mib": (folder / "book.m4b").stat().st_size >> 20,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("url")
    parser.add_argument("--words", type=int, default=WORDS, help="which need 4 GB in $TMPDIR")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        write_book(Path(folder), args.words)
        print(json.dumps(measure(args.url, Path(folder), options)))
