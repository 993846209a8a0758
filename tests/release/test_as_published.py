"""`vllm serve --model` with default settings, on a Hub repository laid out like the release.

Its tokenizer names remote code, as the release's does, and that code must never run. The plugin is
the built wheel, installed outside the checkout.
"""

import io
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import soundfile

from tests.release.hub import hub, published_files
from tests.support import endings, tiny
from tests.support.server import serve
from vllm_voxtalker import Audio
from vllm_voxtalker.bench.word_errors import units_of
from vllm_voxtalker.workers.listener.whisper import Whisper

pytestmark = pytest.mark.slow

REPOSITORY = "makers/tiny-voxcpm2"
# Whisper mishears espeak-ng, on which the checkpoint was trained; these words it hears well.
TEXTS = [
    "blue yellow purple",
    "forest monkey tiger chicken",
    "apple lemon coffee",
    "summer music winter river ocean",
    "table paper computer",
    "orange apple lemon island",
    "winter summer forest",
    "computer music coffee table paper yellow",
]


@pytest.fixture(scope="module")
def server(installed_wheel, tmp_path_factory):
    with hub(REPOSITORY, published_files()) as url:
        empty_cache = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path_factory.mktemp("cache"))}
        wheel_first = {"PYTHONPATH": str(installed_wheel), "PYTHONSAFEPATH": "1"}
        with serve(model=f"--model={REPOSITORY}", env=empty_cache | wheel_first) as running:
            yield running


def test_the_front_end_and_the_engine_run_from_the_wheel(server, installed_wheel):
    """Python leaves bytecode beside each module that it imports."""
    package = installed_wheel / "vllm_voxtalker"
    assert list(package.glob("entrypoints/server/__pycache__/plugin.*.pyc"))
    assert list(package.glob("engine/runner/__pycache__/worker.*.pyc"))


def test_whisper_hears_each_of_eight_concurrent_requests_say_its_own_words(server):
    def say(text):
        body = {"input": text, "response_format": "wav", "seed": 0}
        reply = httpx.post(f"{server.url}/v1/audio/speech", json=body, timeout=300, trust_env=False)
        return Audio(*soundfile.read(io.BytesIO(reply.raise_for_status().content), dtype="float32"))

    with ThreadPoolExecutor(len(TEXTS)) as clients:
        clips = list(clients.map(say, TEXTS))

    whisper = Whisper("openai/whisper-base", "cpu")
    assert [" ".join(units_of(whisper.transcribe(clip, "en"))) for clip in clips] == TEXTS
    lengths = [len(clip.samples) / tiny.PATCH for clip in clips]
    assert lengths == [tiny.patches_of(text) for text in TEXTS]
    assert "Traceback" not in server.log.read_text()


def test_a_killed_server_leaves_no_engine_and_no_encoder(server):
    endings.assert_leaves_nothing_when_killed(server)
