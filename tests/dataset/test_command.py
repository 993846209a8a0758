"""The real command, with a Ray and an engine of its own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import soundfile

from tests.client.running import hear_file
from tests.dataset.outputs import (
    assert_each_said_once,
    audio_files,
    distinct_rows,
    journalled,
    lines_of,
    start_command,
    wait_while_running,
    write_rows,
)
from tests.support.listening import WHISPER
from tests.support.tiny import RATE

LONG = "Red blue yellow purple. Forest monkey tiger chicken. Lion apple island lemon."
TABLE = f"""ID;Text;Instructions;Speed;topic;duration
test-1;{LONG};low voice;;colours;9
../../up;Tiger lemon.;;;animals;
007;...;;;;
008;Apple.;;9,5;;
"""
LOAD = """
import datasets, sys
(rows,) = datasets.load_dataset("audiofolder", data_dir=sys.argv[1]).values()
for row in rows.cast_column("audio", datasets.Audio(decode=False)):
    print(row["id"], row["topic"], row["audio"]["path"])
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def run(file, *flags):
        started.append(start_command(file, tmp_path / "out", *flags))
        return started[-1]

    yield run
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_a_spreadsheet_becomes_a_folder_that_hugging_face_loads(start, tmp_path):
    out, file = tmp_path / "out", tmp_path / "rows.csv"
    file.write_text(TABLE, encoding="utf-8-sig", newline="\r\n")
    flags = "--verify", "--word-timestamps", "--listener", WHISPER
    process = start(file, *flags, "--vllm-flags=--additional-config.voxtalker.piece_words=4")

    wait_while_running(process, lambda: list(out.glob(".voxtalker/0*.jsonl")))
    family = [process, *process.children(recursive=True)]
    hosts, commands = set(), []
    for each in family:
        with suppress(psutil.Error):
            commands += each.cmdline()
            hosts |= {c.laddr.ip for c in each.net_connections() if c.status == "LISTEN"}
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert not [part for part in commands if part.endswith("dashboard.py")]

    assert process.wait() == 1
    assert all(
        line.startswith("voxtalker: ") for line in (tmp_path / "log").read_text().splitlines()
    )
    assert not psutil.wait_procs(family, 30)[1]
    long, short = lines_of(out / "metadata.jsonl")
    words = LONG.lower().replace(".", "").split()
    assert hear_file(out / long["file_name"]) == (words, ["low"] * 12)
    assert hear_file(out / short["file_name"])[0] == ["tiger", "lemon"]
    assert long["duration"] == soundfile.info(out / long["file_name"]).frames / RATE
    assert (long["text"], long["finish_reason"], long["duration_input"]) == (LONG, "stop", "9")
    assert (long["verification"]["pieces"], len(long["words"]), long["estimated"]) == (3, 12, False)
    failed = [(row["id"], row["error"].split()[0]) for row in lines_of(out / "failed.jsonl")]
    assert failed == [("007", "text"), ("008", "speed:")]

    offline = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    loaded = subprocess.check_output([sys.executable, "-c", LOAD, out], env=offline, text=True)
    assert loaded.splitlines() == [
        f"test-1 colours {out / long['file_name']}",
        f"../../up animals {out / short['file_name']}",
    ]


@pytest.mark.slow
def test_the_same_command_resumes_after_a_dead_engine_ctrl_c_and_kill_9(start, tmp_path):
    out, rows, finished = tmp_path / "out", distinct_rows(40), {}
    arguments = write_rows(tmp_path / "rows.jsonl", rows), "--vllm-flags=--max-num-seqs=2"

    def say_more(process):
        count = len(journalled(out))
        wait_while_running(process, lambda: len(journalled(out)) > count + 2)
        finished.update(journalled(out) | finished)
        return process.children(recursive=True)

    process = start(*arguments)
    (engine,) = (each for each in say_more(process) if "EngineCor" in each.name())
    engine.kill()
    family = say_more(process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert len(finished) <= len(lines_of(out / "metadata.jsonl")) < len(rows)
    assert lines_of(out / "failed.jsonl") == []
    assert not psutil.wait_procs(family, 30)[1]

    process = start(*arguments)
    # Ray's two agents first spend a minute on trying to report the death.
    working = [each for each in say_more(process) if "Agent" not in each.name()]
    process.kill()
    assert not psutil.wait_procs(working, 60)[1]
    assert len(journalled(out)) < len(rows)

    assert start(*arguments).wait() == 0
    assert_each_said_once(out, rows)
    assert finished.items() <= audio_files(out).items()


@pytest.mark.slow
def test_an_engine_that_can_not_start_says_why(start, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", distinct_rows(1))
    folder = tmp_path / "ready? #1"  # Ray reads its rows from there, and takes a path for a URL
    assert start(file, "-o", folder, "--vllm-flags=--no-such-flag").wait() == 1
    last = (tmp_path / "log").read_text().splitlines()[-1]
    assert last.startswith("voxtalker: The engine did not start") and "--no-such-flag" in last
