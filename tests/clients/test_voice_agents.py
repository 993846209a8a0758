"""Pipecat and LiveKit with their defaults, each in an environment that uv makes for it."""

import subprocess
from pathlib import Path

import pytest
import soundfile

from tests.server.api import CODEC_DELAY, KEY, VOICES, wav_of
from tests.server.playground.proxy import proxy_to
from tests.support.tiny import hear

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def url(api):
    """The tiny model slips now and then, and neither client can send a seed."""
    with proxy_to(api) as proxy:
        proxy.seed = 0
        yield f"{proxy.url}/v1"


@pytest.mark.parametrize(
    ("example", "name", "voice", "delay"),
    [
        ("pipecat_tts.py", "alloy", "low", 0),
        ("livekit_tts.py", "ash", "high", CODEC_DELAY["mp3"] / 48_000),
    ],
)
def test_the_right_words_at_the_right_pitch(api, url, tmp_path, example, name, voice, delay):
    def run():
        out = tmp_path / "out.wav"
        arguments = ["Hello purple tiger.", out, "--url", url, "--api-key", KEY]
        subprocess.run(["uv", "run", "--script", EXAMPLES / example, *arguments], check=True)
        samples, rate = soundfile.read(out)
        return hear(samples[round(delay * rate) :], rate)

    assert run().text == "hello purple tiger"
    api.upload(name, wav_of(api.samples(f"({voice} voice)Red blue.")))
    try:
        assert run() == (["hello", "purple", "tiger"], [voice] * 3)
    finally:
        api.delete(f"{VOICES}/{name}")
