"""What a book says again, and what it keeps, against the shared server."""

import os
import re
import signal
import subprocess
import termios
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.book.samples import index_of, parts_in, seconds
from tests.client.running import COMMAND, hear_file
from tests.entrypoints.api import FLAGS, settings_flag, wav_of
from tests.support.server import serve
from tests.support.tiny import PATCH, RATE, patches_of
from vllm_voxtalker.book.parts import Part
from vllm_voxtalker.book.voice import KnownFingerprints
from vllm_voxtalker.entrypoints.cli.parser import parse


@pytest.mark.slow
def test_a_book_keeps_its_narrator_and_says_only_what_changed(served, voxtalker):
    Path("1.txt").write_text("(low voice)Red.")
    Path("2.txt").write_text("Two six red white.\r\n\r\n(Black) two six red.")
    book = "book", "1.txt", "2.txt", "-o", "book.flac", "--seed", 0, "--pause", 0.16
    assert served(*book).status == 0
    words = "red two six red white black two six red"
    assert hear_file("book.flac") == (words.split(), ["low"] * 9)
    assert soundfile.info("book.flac").frames == (1 + patches_of(words) + 2) * PATCH
    before = parts_in("book.flac.parts")

    Path("1.txt").write_text("(low voice)Lion.")
    assert served(*book).status == 0
    assert hear_file("book.flac") == (["lion", *words.split()[1:]], ["low"] * 9)
    after = parts_in("book.flac.parts")
    assert (len(before), len(after), before < after) == (3, 4, True)

    # With no --url, and nothing left to say.
    status, _, messages = voxtalker(*book, "--vllm-flags=--never-read", "--sample-rate", 16_000)
    assert (status, soundfile.info("book.flac").samplerate) == (0, 16_000)
    assert "engine" not in messages


def test_a_changed_option_or_voice_is_said_again(api, served, name, low, high):
    Path("a.txt").write_text("Two.\n\n...\nTwo.\n")

    def say(*options):
        arguments = "a.txt", "--lines", "-o", "out/", "--voice", name, "--seed", 0, *options
        assert served("book", *arguments).status == 0
        return hear_file("out/a-0004.wav").voices, len(parts_in("out/.parts"))

    api.upload(name, wav_of(low))
    assert say() == say() == (["low"], 1)
    assert sorted(file.name for file in Path("out").glob("*.wav")) == ["a-0001.wav", "a-0004.wav"]
    assert say("--cfg-value", 2.5) == (["low"], 2)
    api.upload(name, wav_of(high[:-1]))
    assert say() == (["high"], 3)


def test_a_voice_that_is_replaced_during_a_run_gives_no_second_speaker(
    api, served, name, low, high, monkeypatch
):
    def keep_and_replace(*arguments, keep=Part._keep):
        keep(*arguments)
        api.upload(name, wav_of(high))

    Path("a.txt").write_text("Two.\nSix.")
    book = "book", "a.txt", "--lines", "-o", "a.wav", "--voice", name, "--seed", 0, "--pause", 0
    api.upload(name, wav_of(low))
    with monkeypatch.context() as patch:
        patch.setattr(Part, "_keep", keep_and_replace)
        status, _, messages = served(*book, "-j", 1)
    assert (status, "changed during this run" in messages) == (1, True)
    assert (len(parts_in("a.wav.parts")), Path("a.wav").exists()) == (1, False)
    assert served(*book).status == 0
    assert hear_file("a.wav") == (["two", "six"], ["high"] * 2)


@pytest.mark.slow
def test_parts_hold_only_while_the_servers_fingerprint_does(api, served, voxtalker, low):
    Path("low.wav").write_bytes(wav_of(low))
    Path("a.txt").write_text("Two.")
    book = "book", "a.txt", "-o", "a.wav", "--ref-audio", "low.wav", "--seed", 0
    assert served(*book).status == 0
    with serve(*FLAGS, *settings_flag(piece_words=8, lexicon={"two": "six"})) as other:
        assert "to say: 1 of 1" in voxtalker(*book, "--url", other.url).err
        assert "to say" not in voxtalker(*book, "--url", other.url).err
    assert voxtalker(*book).status == 0
    assert hear_file("a.wav").words == ["six"]
    assert "to say" not in served(*book).err
    assert hear_file("a.wav").words == ["two"]


def test_an_engine_of_the_commands_own_is_asked_again_if_it_may_have_changed(voxtalker):
    def fingerprints(*options):
        args = parse(["book", "a.txt", "-o", "a.wav", "--model", "model", *options])
        return KnownFingerprints(args, Path())

    Path("model").mkdir()
    Path("model/model.safetensors").write_text("old")
    fingerprints().keep({"speaker": "old"})
    assert not fingerprints().may_have_changed("speaker")
    assert fingerprints("--vllm-flags=--dtype float32").may_have_changed("speaker")
    Path("model/model.safetensors").write_text("newer")
    assert fingerprints().may_have_changed("speaker")
    fingerprints("--vllm-flags=--config a.yaml").keep({"speaker": "new"})
    assert fingerprints("--vllm-flags=--config a.yaml").may_have_changed("speaker")


def test_a_book_resumes_after_an_interrupt_and_a_kill(api, served):
    words = ["red", "two", "six", "white", "black", "three", "eight"]
    Path("a.txt").write_text("(high voice)" + "\n".join(words))
    Path("a.wav").write_bytes(b"old")
    book = "book", "a.txt", "--lines", "-o", "a.wav", "--pause", "0", "--seed", "0"

    def stop(number):
        before, (terminal, screen) = parts_in("a.wav.parts"), os.openpty()
        termios.tcsetwinsize(screen, (24, 80))
        command = [COMMAND, *book, "--url", api.server.url, "-j", "1"]
        # A background job inherits a SIGINT that is ignored.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(command, stderr=screen, preexec_fn=heed) as process:
            while parts_in("a.wav.parts") == before and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(number)
        shown = os.read(terminal, 1 << 16).decode()
        os.close(terminal)
        os.close(screen)
        assert re.search(rf"Saying[^\r]*\| {len(before)}/7 \[", shown), (
            "the bar starts from what is done"
        )
        assert "Traceback" not in shown
        assert Path("a.wav").read_bytes() == b"old"
        return process.returncode

    assert stop(signal.SIGINT) == 130
    (narrator,) = Path("a.wav.parts").glob("narrator-*")
    cast = narrator.stat().st_mtime_ns
    assert stop(signal.SIGKILL) == -signal.SIGKILL
    before = parts_in("a.wav.parts")
    assert served(*book).status == 0
    after = parts_in("a.wav.parts")
    assert (before < after, len(after), narrator.stat().st_mtime_ns) == (True, 7, cast)
    assert hear_file("a.wav") == (words, ["high"] * 7)
    assert not list(Path().rglob("*.partial"))


@pytest.mark.slow
def test_redo_gives_just_those_passages_another_take_that_stays(served, voxtalker):
    Path("a.txt").write_text("(low voice)Red.\nTwo.\nTwo.\nSix.")
    book = "book", "a.txt", "--lines", "-o", "a.wav", "--seed", 0, "--pause", 0.16

    def takes(result):
        assert result.status == 0, result.err
        samples, rows = soundfile.read("a.wav")[0], index_of("a.wav.parts")
        edges = [[round(seconds(row[edge]) * RATE) for edge in ("start", "end")] for row in rows]
        return [samples[start:end] for start, end in edges]

    def changed(before, after):
        return [not np.array_equal(*pair) for pair in zip(before, after, strict=True)]

    first = takes(served(*book))
    second = takes(served(*book, "--redo", 3))
    assert changed(first, second) == [False, False, True, False]
    assert not any(changed(second, takes(voxtalker(*book, "--vllm-flags=--never-read"))))
    assert changed(second, takes(served(*book, "--redo", "3-4", 1))) == [True, False, True, True]
    assert hear_file("a.wav") == (["red", "two", "two", "six"], ["low"] * 4)
    assert "no passage 5 to --redo: the book has 4" in served(*book, "--redo", "1,5").complaint()


def test_a_damaged_part_is_named(served):
    Path("a.txt").write_text("(low voice)Red.")
    book = "book", "a.txt", "-o", "a.m4b", "--seed", 0
    assert served(*book).status == 0
    whole = Path("a.m4b").read_bytes()
    (part,) = Path("a.m4b.parts").glob("*-0.flac")
    for damaged in (part.read_bytes()[:-500], b"junk"):
        part.write_bytes(damaged)
        assert f"{part} is damaged: delete it" in served(*book).complaint()
    assert Path("a.m4b").read_bytes() == whole
