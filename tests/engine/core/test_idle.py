"""A server that sleeps when idle. On a CPU it takes every step of that, but frees nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.entrypoints.api import FLAGS, Api, frames_of, from_pcm, settings_flag, wait_for
from tests.support import tiny
from tests.support.endings import wait_for_lines
from tests.support.server import serve

pytestmark = pytest.mark.slow

IDLE_SECONDS = 2


@pytest.fixture(scope="module")
def api():
    with (
        serve(
            *FLAGS,
            *settings_flag(idle_sleep_seconds=IDLE_SECONDS, encoder_processes=1),
            *("--api-server-count", "2", "--block-size", "16"),
            *("--kv-cache-memory-bytes", "64M", "--gpu-memory-utilization", "0.05"),
            *("--worker-extension-cls", "tests.support.neighbour.Neighbour"),
            env={"VLLM_SERVER_DEV_MODE": "1"},
        ) as server,
        Api(server) as client,
    ):
        wait_for_lines(server, "Application startup complete", 2)
        client.headers["connection"] = "close"  # so that either API worker may get each request
        yield client


def is_sleeping(api):
    return api.get("/is_sleeping").json()["is_sleeping"]


def is_healthy(api):
    return all(api.get(path).is_success for path in ("/health", "/health_generate", "/ping"))


def await_sleep(api):
    wait_for(lambda: is_healthy(api) and is_sleeping(api))


def test_probes_neither_fail_nor_wake_it_and_a_burst_is_served(api):
    texts = [f"{word} tiger" for word in ("red", "blue", "yellow", "purple")]
    await_sleep(api)
    assert is_healthy(api) and api.get("/metrics").is_success and is_sleeping(api)
    with ThreadPoolExecutor(len(texts)) as clients:
        assert [heard.text for heard in clients.map(api.hear, texts)] == texts


def test_it_sleeps_under_an_open_socket_whose_next_turn_wakes_it(api):
    with api.socket({"response_format": "pcm", "sample_rate": tiny.RATE}) as socket:
        for _ in range(2):
            await_sleep(api)
            samples = from_pcm(b"".join(frames_of(socket.say("Red blue."))))
            assert tiny.hear(samples).text == "red blue"


def test_a_prompt_that_was_cached_is_computed_again(api):
    text = "(low voice)red blue yellow purple forest monkey tiger lion apple lemon coffee music"
    wait_for(lambda: api.speech(text).is_success and api.metric("prefix_cache_hits_total"))
    await_sleep(api)
    hits = api.metric("prefix_cache_hits_total")
    assert api.hear(text).text == text.partition(")")[2]
    await_sleep(api)
    assert api.metric("prefix_cache_hits_total") == hits


def test_a_sleep_that_was_asked_for_lasts_until_wake_up(api):
    assert api.post("/sleep").is_success
    with ThreadPoolExecutor(1) as client:
        waiting = client.submit(api.hear, "Red.")
        time.sleep(2 * IDLE_SECONDS)
        assert not waiting.done() and api.get("/health").is_success
        assert api.post("/wake_up").is_success
        assert waiting.result().text == "red"


def test_with_its_memory_taken_it_refuses_and_wakes_later(api, tmp_path):
    taken = tmp_path / "taken"
    call = {"method": "lose_memory_while", "args": [str(taken)]}
    assert api.post("/collective_rpc", json=call).is_success
    await_sleep(api)
    taken.touch()
    refused = api.speech("Red.")
    assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
    assert api.post("/wake_up").is_server_error
    assert is_healthy(api) and is_sleeping(api)
    taken.unlink()
    assert api.hear("Red.").text == "red"
