"""Data parallelism, tensor parallelism and several front ends, all in one server."""

import io
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import soundfile

from tests.support import endings, tiny
from tests.support.device import HAS_GPU, relative_error
from tests.support.metrics import scrape
from tests.support.oracle import Oracle

pytestmark = pytest.mark.slow

ENGINES = {"0"} if HAS_GPU else {"0", "1"}


def call(server, method, path, **options):
    """On a new connection, which either front end may take."""
    return httpx.request(method, server.url + path, timeout=300, trust_env=False, **options)


def say(server, text, **fields):
    body = {"input": text, "response_format": "wav", "seed": 4, **fields}
    return call(server, "POST", "/v1/audio/speech", json=body).raise_for_status().content


def samples_of(wav):
    return soundfile.read(io.BytesIO(wav), dtype="float32")[0]


def finished_by_engine(server):
    """Takes that ended by themselves, which those of a warm-up don't."""
    pattern = r'^vllm:request_success_total{engine="(\d+)",finished_reason="stop".*} (\S+)$'
    counts = Counter()
    for engine, count in re.findall(pattern, call(server, "GET", "/metrics").text, re.MULTILINE):
        counts[engine] += float(count)
    return counts


def say_on_every_engine(server, text, **fields):
    """vLLM picks the engine by load, so this sends pairs until each engine has made a take."""
    before, takes = finished_by_engine(server), []
    with ThreadPoolExecutor(2) as clients:
        while set(finished_by_engine(server) - before) != ENGINES:
            assert len(takes) < 12, "one engine gets no requests"
            takes += clients.map(lambda _: samples_of(say(server, text, **fields)), range(2))
    return takes


def test_every_engine_gives_the_references_speech(split_server):
    wanted = Oracle(tiny.TINY).say("red blue", 4).samples
    for samples in say_on_every_engine(split_server, "red blue"):
        assert relative_error(samples, wanted) < 1e-3


def test_the_readiness_probe_runs_the_model(split_server):
    for path in ("/health", "/health_generate"):
        assert call(split_server, "GET", path).status_code == 200


def test_both_front_ends_see_a_voice_come_and_go(split_server):
    def names_in_many_replies():
        replies = (call(split_server, "GET", "/v1/audio/voices").json() for _ in range(20))
        return {tuple(voice["name"] for voice in reply["uploaded_voices"]) for reply in replies}

    assert names_in_many_replies() == {()}
    sample = {"audio_sample": say(split_server, "(high voice)red blue")}
    form = {"name": "ann", "consent": "synthetic"}
    call(split_server, "POST", "/v1/audio/voices", data=form, files=sample).raise_for_status()
    assert names_in_many_replies() == {("ann",)}
    for samples in say_on_every_engine(split_server, "lion", voice="ann"):
        assert tiny.hear(samples) == (["lion"], ["high"])
    call(split_server, "DELETE", "/v1/audio/voices/ann").raise_for_status()
    assert names_in_many_replies() == {()}


def test_metrics_are_the_sum_over_front_ends(split_server):
    before = scrape(split_server)
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(lambda _: say(split_server, "red blue", max_new_tokens=1), range(8)))
    for _ in range(8):  # whichever front end answers
        changed = scrape(split_server) - before
        assert changed["finished_total length"] == changed["first_audio_seconds_count whole"] == 8
        assert changed["audio_seconds_total"] == pytest.approx(8 * 0.16)
        assert not changed["live_streams"]


def test_ctrl_c_reaches_every_process_and_still_lets_open_requests_finish(split_server):
    endings.assert_drains(split_server, endings.press_ctrl_c)
