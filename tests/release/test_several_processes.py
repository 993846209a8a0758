"""Two front ends before a model that is split over two workers."""

import io

import httpx
import pytest
import soundfile

from tests.support import tiny
from tests.support.device import HAS_GPU, relative_error
from tests.support.oracle import Oracle
from tests.support.server import serve

FLAGS = ("--dtype", "float32", "--max-num-seqs", "4", "--api-server-count", "2")


@pytest.fixture(scope="module")
def server():
    workers = ("--tensor-parallel-size", "1" if HAS_GPU else "2")
    with serve(*FLAGS, *workers, env={"VLLM_CPU_OMP_THREADS_BIND": "nobind"}) as running:
        yield running


def call(server, method, path, **options):
    """On a new connection, which either front end may take."""
    return httpx.request(method, server.url + path, timeout=300, trust_env=False, **options)


def say(server, text, **fields):
    body = {"input": text, "response_format": "wav", "seed": 4, **fields}
    return call(server, "POST", "/v1/audio/speech", json=body).raise_for_status().content


def samples_of(wav):
    return soundfile.read(io.BytesIO(wav), dtype="float32")[0]


def test_a_split_model_gives_the_references_speech(server):
    wanted = Oracle(tiny.TINY).say("red blue", 4).samples
    assert relative_error(samples_of(say(server, "red blue")), wanted) < 1e-3


def test_both_front_ends_see_a_voice_come_and_go(server):
    def names_in_many_replies():
        replies = (call(server, "GET", "/v1/audio/voices").json() for _ in range(20))
        return {tuple(voice["name"] for voice in reply["uploaded_voices"]) for reply in replies}

    assert names_in_many_replies() == {()}
    sample = {"audio_sample": say(server, "(high voice)red blue")}
    form = {"name": "ann", "consent": "synthetic"}
    call(server, "POST", "/v1/audio/voices", data=form, files=sample).raise_for_status()
    assert names_in_many_replies() == {("ann",)}
    assert tiny.hear(samples_of(say(server, "lion", voice="ann"))) == (["lion"], ["high"])
    call(server, "DELETE", "/v1/audio/voices/ann").raise_for_status()
    assert names_in_many_replies() == {()}
