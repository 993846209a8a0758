"""The `voxtalker` command against the shared server, and once with an engine of its own."""

import io
import json
import subprocess
from pathlib import Path

import pytest
import soundfile

from tests.client.running import COMMAND, hear_file, run_apart
from tests.entrypoints.api import KEY, VOICES, assert_same, data_url, decode, wav_of
from tests.support.tiny import PATCH, TINY, hear
from vllm_voxtalker.bench.speed.kinds import KINDS


def test_every_option_reaches_the_server(api, served, high):
    Path("high.wav").write_bytes(wav_of(high))
    Path("text").write_bytes("Two\r\nsix.".encode("utf-16"))
    fields = {"ref_text": "Red blue.", "clone_mode": "both", "seed": 3, "model": "tiny"}
    fields |= {"cfg_value": 1.5, "inference_timesteps": 6, "solver": "ab2"}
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


def test_say_reads_markup_and_a_large_lexicon_and_keeps_a_pause_at_any_speed(served):
    unused = "".join(f"word{number} = nine\n" for number in range(2000))
    Path("words.txt").write_text(f"{unused}big cat = tiger\n", "utf-16")
    assert (
        served("say", "Big **cat**", "--lexicon", "words.txt", "--seed", 0, "-o", "a.wav").status
        == 0
    )
    assert hear_file("a.wav").words == ["tiger"]
    assert served("say", "[pause:2s]", "--speed", 2, "-o", "a.wav").status == 0
    assert soundfile.info("a.wav").duration == 2
    assert served("say", "[pause:2s]", "--no-markup", "--seed", 0, "-o", "a.wav").status == 0
    assert hear_file("a.wav").words == ["two"]


def test_a_pipe_through_a_server_needs_neither_torch_nor_vllm(api):
    where = "--url", f"{api.server.url}/v1/", "--api-key", KEY
    done, imported = run_apart("say", "-o", "-", "--seed", 0, *where, input=b"\xef\xbb\xbfLion.")
    assert hear_file(io.BytesIO(done.stdout)).words == ["lion"]
    assert "httpx" in imported
    assert not {"torch", "vllm"} & imported


@pytest.mark.slow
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


def measure(voxtalker, *command):
    """The benchmark's figures, from the first window that is long enough on this machine."""
    for seconds in (1, 4, 16, 64):
        status, report, messages = voxtalker(*command, "--seconds", seconds)
        if "more --seconds" not in messages:
            break
    assert status == 0, messages
    return json.loads(report)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_benchmark_has_each_kind_of_client(request, voxtalker, kind):
    api = request.getfixturevalue("listening_api" if kind == "verify" else "api")
    Path("short.txt").write_text('"Red."')
    options = "--api-key", KEY, "--sentences", "short.txt", "--flow-steps", 2
    report = measure(voxtalker, "bench", api.server.url, f"clients:1:{kind}", *options)
    assert report[f"clients:1:{kind}"]["audio_s_per_s"] > 0


def test_the_benchmark_measures_speech_that_stops_by_itself(api, voxtalker):
    Path("short.txt").write_text('"Red."')
    bench = "bench", api.server.url, "--api-key", KEY, "--sentences", "short.txt"
    voices = api.get(VOICES).json()
    figures = measure(voxtalker, *bench, "--model", "tiny", "voice:1")["voice:1"]
    assert figures["requests"] >= 1
    assert figures["audio_s_per_s"] > 0
    assert api.get(VOICES).json() == voices
    assert "Asked for" in voxtalker(*bench, "--random-weights", "clients:1").complaint()
    assert "HTTP 404" in voxtalker(*bench, "--model", "other", "poisson:50").complaint()
