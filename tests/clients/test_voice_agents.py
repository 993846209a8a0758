"""Stock clients, each in an environment that uv makes for it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.clients.seeding import seeding_proxy
from tests.entrypoints.api import CODEC_DELAY, KEY, VOICES, wav_of
from tests.support.tiny import hear

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
# Home Assistant's bridge needs Python 3.12. uv fetches one, unless it finds one first.
PYTHONS = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser().glob("versions/3.1[23]*/bin")
ENV = os.environ | {"PATH": os.pathsep.join([os.environ["PATH"], *map(str, PYTHONS)])}


@pytest.fixture(scope="module")
def url(api, high):
    api.upload("Ann", wav_of(high), ref_text="Red blue.").raise_for_status()
    api.upload("ash", wav_of(high), ref_text="Red blue.").raise_for_status()
    with seeding_proxy(api.server.url) as url:
        yield url
    for name in ("Ann", "ash"):
        api.delete(f"{VOICES}/{name}")


def run(script, *arguments):
    command = ["uv", "run", "--script", script, *arguments]
    return subprocess.check_output(command, env=ENV, text=True, timeout=600)


@pytest.mark.parametrize(
    "example", ["cartesia_sdk.py", "pipecat_tts.py", "livekit_tts.py", "home_assistant.py"]
)
def test_an_interruption_and_then_a_new_turn(api, url, tmp_path, example):
    out, text, before = tmp_path / "out.wav", "Yellow monkey, purple tiger.", api.patches_made()
    flags = "--url", url, "--api-key", KEY, "--voice", "Ann"
    printed = run(EXAMPLES / example, text, out, *flags, "--interrupt", "Red blue green. " * 40)
    assert hear(*soundfile.read(out)) == (["yellow", "monkey", "purple", "tiger"], ["high"] * 4)
    assert api.patches_made() - before < 200  # of over 400
    if example != "home_assistant.py":  # whose protocol has no times
        starts, words = zip(*map(str.split, printed.splitlines()), strict=True)
        assert list(words) == text.split()
        np.testing.assert_allclose(np.array(starts, float), [0, 0.64, 1.28, 1.92], atol=0.15)


def test_the_cartesia_sdk_clones_lists_says_and_deletes(url, low, tmp_path):
    (clip := tmp_path / "clip.wav").write_bytes(wav_of(low))
    assert run(HERE / "cartesia_by_http.py", f"{url}/cartesia", KEY, clip) == "deleted\n"
    wanted = ["purple", "tiger"], ["low", "low"]
    assert hear(*soundfile.read(tmp_path / "bytes.wav")) == wanted
    assert hear(np.fromfile(tmp_path / "sse.f32", "<f4"), 44_100) == wanted


@pytest.mark.parametrize(
    ("script", "delay"),
    [("pipecat_by_openai.py", 0), ("livekit_by_openai.py", CODEC_DELAY["mp3"] / 48_000)],
)
def test_the_frameworks_openai_clients_with_their_defaults(url, tmp_path, script, delay):
    out = tmp_path / "out.wav"
    run(HERE / script, "Hello purple tiger.", out, "--url", f"{url}/v1", "--api-key", KEY)
    samples, rate = soundfile.read(out)
    heard = hear(samples[round(delay * rate) :], rate)
    assert heard.text == "hello purple tiger"
    if script.startswith("livekit"):  # whose voice, ash, a stored one has replaced
        assert heard.voices == ["high"] * 3
