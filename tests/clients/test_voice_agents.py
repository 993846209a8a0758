"""Pipecat and LiveKit with their defaults, each in an environment that uv makes for it."""

import subprocess
from pathlib import Path

import pytest
import soundfile

from tests.server.api import CODEC_DELAY, FLAGS, KEY, Api, wav_of
from tests.support.server import serve
from tests.support.tiny import hear

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def api():
    with serve(*FLAGS) as server, Api(server) as client:
        yield client


@pytest.mark.parametrize(
    ("example", "name", "voice", "delay"),
    [
        ("pipecat_tts.py", "alloy", "low", 0),
        ("livekit_tts.py", "ash", "high", CODEC_DELAY["mp3"] / 48_000),
    ],
)
def test_the_right_words_at_the_right_pitch(api, tmp_path, example, name, voice, delay):
    def run():
        out = tmp_path / "out.wav"
        arguments = ["Hello purple tiger.", out, "--url", f"{api.server.url}/v1", "--api-key", KEY]
        subprocess.run(["uv", "run", "--script", EXAMPLES / example, *arguments], check=True)
        samples, rate = soundfile.read(out)
        return hear(samples[round(delay * rate) :], rate)

    assert run().text == "hello purple tiger"
    api.upload(name, wav_of(api.samples(f"({voice} voice)Red blue.")))
    assert run() == (["hello", "purple", "tiger"], [voice] * 3)
