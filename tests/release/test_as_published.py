"""`vllm serve --model` with default settings, on a Hub repository laid out like the release.

The repository lies in a Hub cache of the test's own. Its tokenizer names remote code, as the
release's does, and that code must never run.
"""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import soundfile

from tests.support import tiny
from tests.support.server import serve
from vllm_voxtalker import Audio
from vllm_voxtalker.checks.whisper import Whisper, units_of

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
def server(tmp_path_factory):
    cache, commit = tmp_path_factory.mktemp("hub"), "1" * 40
    folder = cache / f"models--{REPOSITORY.replace('/', '--')}"
    snapshot = Path(shutil.copytree(tiny.TINY, folder / "snapshots" / commit))
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit)
    (snapshot / "tokenization_voxcpm2.py").write_text("raise SystemExit('remote code ran')")
    names = json.loads((snapshot / "tokenizer_config.json").read_text()) | {
        "tokenizer_class": "VoxCPM2Tokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_voxcpm2.VoxCPM2Tokenizer", None]},
    }
    (snapshot / "tokenizer_config.json").write_text(json.dumps(names))
    offline = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    with serve(model=f"--model={REPOSITORY}", env=offline) as running:
        yield running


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
