"""Writes a dataset's input, and judges its output."""

import json
import random
import subprocess
import sys
import time

import psutil

from tests.client.running import hear_file
from tests.support.tiny import TINY

WORDS = ["red", "blue", "yellow", "tiger", "lemon", "river", "apple", "ocean", "music", "table"]


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def distinct_rows(count):
    """No two have the same words."""
    numbers = random.Random(0).sample(range(1000), count)
    return [{"id": f"r{n}", "text": " ".join(WORDS[int(d)] for d in f"{n:03}")} for n in numbers]


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def heard_in(folder):
    listed = lines_of(folder / "metadata.jsonl")
    return [(row["id"], " ".join(hear_file(folder / row["file_name"])[0])) for row in listed]


def audio_files(folder):
    """Each with what tells it from another file of the same name."""
    files = (file for file in folder.glob("audio/*/*/*") if not file.name.startswith("."))
    return {str(file.relative_to(folder)): file.stat().st_mtime_ns for file in files}


def journalled(folder):
    """The audio files that a run in progress has on record."""
    lines = [
        line for file in folder.glob(".voxtalker/[0-9]*") for line in file.read_bytes().split(b"\n")
    ]
    names = [json.loads(line)["file_name"] for line in lines if line.endswith(b"}")]
    return {name: (folder / name).stat().st_mtime_ns for name in names}


def assert_each_said_once(folder, rows):
    assert heard_in(folder) == [(row["id"], row["text"]) for row in rows]
    assert len(list(folder.glob("audio/*/*/*"))) == len(rows)
    assert lines_of(folder / "failed.jsonl") == []


def start_command(file, folder, *flags):
    command = [sys.executable, "-m", "vllm_voxtalker", "dataset", file, "-o", folder]
    command += ["--model", TINY, "--voices-folder", folder.with_name("voices"), *flags]
    with folder.with_name("log").open("w") as log:
        return psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, process_group=0)


def wait_while_running(process, find):
    while not (found := find()):
        assert process.poll() is None, "The command ended too soon."
        time.sleep(0.05)
    return found
