"""The `voxtalker` command against the shared server, and once with an engine of its own."""

import io
import json
import os
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
import soundfile

from tests.cli.running import COMMAND, hear_file, run_apart
from tests.server.api import KEY, VOICES, assert_same, data_url, decode, wav_of
from tests.support.tiny import PATCH, TINY, hear, patches_of
from vllm_voxtalker.checks.bench.kinds import KINDS


@pytest.fixture
def served(api, voxtalker, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    return lambda *arguments: voxtalker(*arguments, "--url", api.server.url)


@pytest.fixture
def name(api):
    """Of a voice that does not outlast the test."""
    yield "cli voice"
    api.delete(f"{VOICES}/cli voice")


def parts_in(folder):
    """Each passage's file, and when it was written."""
    return {(file.name, file.stat().st_mtime_ns) for file in Path(folder).glob("[0-9a-f]*.flac")}


def test_every_option_reaches_the_server(api, served, high):
    Path("high.wav").write_bytes(wav_of(high))
    Path("text").write_bytes("Two\r\nsix.".encode("utf-16"))
    fields = {"ref_text": "Red blue.", "clone_mode": "both", "seed": 3, "model": "tiny"}
    fields |= {"cfg_value": 1.5, "inference_timesteps": 6}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    result = served("say", "-f", "text", "--ref-audio", "high.wav", *options, "-o", "a.wav")
    assert result == (0, "", "")
    assert hear_file("a.wav") == (["two", "six"], ["high"] * 2)
    wanted = api.samples("Two six.", ref_audio=data_url(wav_of(high)), **fields)
    assert_same(soundfile.read("a.wav")[0], wanted)


def test_the_extension_gives_the_format(served):
    options = "--seed", 0, "--sample-rate", 24_000, "--instructions", "low voice"
    assert served("say", "Tiger.", "-o", "a.MP3", *options).status == 0
    assert soundfile.info("a.MP3").format == "MP3"
    samples, rate = decode(Path("a.MP3").read_bytes(), "mp3")
    assert (rate, hear(samples, rate)) == (24_000, (["tiger"], ["low"]))
    assert served("say", "Tiger.", "-o", "a.ulaw", "--seed", 0, "--speed", 2).status == 0
    assert Path("a.ulaw").stat().st_size == pytest.approx(4 * 0.16 * 8_000 / 2, rel=0.05)


def test_a_pipe_through_a_server_needs_neither_torch_nor_vllm(api):
    where = "--url", f"{api.server.url}/v1/", "--api-key", KEY
    done, imported = run_apart("say", "-o", "-", "--seed", 0, *where, input=b"\xef\xbb\xbfLion.")
    assert hear_file(io.BytesIO(done.stdout)).words == ["lion"]
    assert "httpx" in imported
    assert not {"torch", "vllm"} & imported


def test_an_engine_of_its_own_speaks_as_the_server_does(served, low, name, voices_folder):
    Path("low.wav").write_bytes(wav_of(low))
    served("voices", "add", name, "low.wav", "--consent", "given", "--ref-text", "Red blue.")
    say = "say", "Tiger.", "--voice", name, "--seed", "2"
    assert served(*say, "-o", "served.wav").status == 0

    flags = "--dtype float32 --max-num-seqs 1 --enforce-eager --kv-cache-memory-bytes 268435456"
    own = "--model", TINY, "--voices-folder", voices_folder
    own += (f"--vllm-flags={flags} --gpu-memory-utilization 0.05",)
    done = subprocess.run([COMMAND, *say, *own, "-o", "-"], capture_output=True, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1), done.stderr.decode()
    assert len(done.stdout) == Path("served.wav").stat().st_size, "nothing but audio is written"
    assert hear_file(io.BytesIO(done.stdout)) == (["tiger"], ["low"])
    assert_same(soundfile.read(io.BytesIO(done.stdout))[0], soundfile.read("served.wav")[0])


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--voice=nobody", "Unknown voice 'nobody'"),
        ("--model=other", "'other' does not exist"),
        ("--api-key=wrong", "--api-key"),
    ],
)
def test_a_refusal_leaves_the_old_file(served, option, said):
    Path("a.wav").write_bytes(b"old")
    assert said in served("say", "Red.", "-o", "a.wav", option).complaint()
    assert [file.read_bytes() for file in Path().iterdir()] == [b"old"]


def test_speech_that_was_cut_short_is_reported(served):
    assert "cut short" in served("say", "Red.", "-o", "a.wav", "--max-new-tokens", 2).complaint(3)
    assert soundfile.info("a.wav").frames == 2 * PATCH

    Path("b.txt").write_text("Red.\nComputer.")
    book = "book", "b.txt", "--lines", "-o", "b.wav", "--seed", 0, "--max-new-tokens", 4
    for left in (2, 1):
        status, _, messages = served(*book)
        assert (status, messages.count("cut short")) == (3, 1)
        assert "b.txt, line 2, at 'Computer.': The speech was cut short" in messages
        assert f"Passages to say: {left} of 2." in messages


def test_voices_are_designed_listed_and_deleted(api, served, name):
    assert served("voices", "design", name, "high voice", "--ref-text=Two.", "--seed=1").status == 0
    assert f"{name}  stored    high voice\n" in served("voices", "list").out
    assert api.hear("Six.", voice=name).voices == ["high"]
    assert served("voices", "delete", name).status == 0
    assert name not in served("voices", "list").out
    for missing in (name, "..", "a/b?c"):
        assert f"named {missing!r}" in served("voices", "delete", missing).complaint()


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


def test_a_book_resumes_after_an_interrupt_and_a_kill(api, served):
    words = ["red", "two", "six", "white", "black", "three", "eight"]
    Path("a.txt").write_text("(high voice)" + "\n".join(words))
    Path("a.wav").write_bytes(b"old")
    book = "book", "a.txt", "--lines", "-o", "a.wav", "--pause", "0", "--seed", "0"

    def stop(number):
        before, (terminal, screen) = parts_in("a.wav.parts"), os.openpty()
        termios.tcsetwinsize(screen, (24, 80))
        command = [COMMAND, *book, "--url", api.server.url, "-j", "1"]
        with subprocess.Popen(command, stderr=screen) as process:
            while parts_in("a.wav.parts") == before and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(number)
        shown = os.read(terminal, 1 << 16).decode()
        os.close(terminal)
        os.close(screen)
        assert f"| {len(before)}/7 [" in shown, "the bar starts from what is done"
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


@pytest.mark.parametrize("kind", KINDS)
def test_the_benchmark_has_each_kind_of_client(api, voxtalker, kind):
    Path("short.txt").write_text('"Red."')
    options = "--api-key", KEY, "--sentences", "short.txt", "--seconds", 3, "--flow-steps", 2
    status, report, messages = voxtalker("bench", api.server.url, *options, f"clients:1:{kind}")
    assert status == 0, messages
    assert json.loads(report)[f"clients:1:{kind}"]["audio_s_per_s"] > 0


def test_the_benchmark_measures_speech_that_stops_by_itself(api, voxtalker):
    Path("short.txt").write_text('"Red."')
    bench = "bench", api.server.url, "--api-key", KEY, "--sentences", "short.txt"
    voices = api.get(VOICES).json()
    status, report, messages = voxtalker(*bench, "--seconds", 3, "--model", "tiny", "voice:1")
    assert status == 0, messages
    figures = json.loads(report)["voice:1"]
    assert figures["requests"] >= 1
    assert figures["audio_s_per_s"] > 0
    assert api.get(VOICES).json() == voices
    assert "Asked for" in voxtalker(*bench, "--random-weights", "clients:1").complaint()
    assert "HTTP 404" in voxtalker(*bench, "--model", "other", "poisson:50").complaint()
