"""The `strict` server. The last tests kill its engine, so its other users must sort before this."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.random_adapter import write_adapter
from tests.entrypoints.api import (
    KEY,
    SPEECH,
    VOICES,
    data_url,
    read_events,
    refusal,
    wait_for,
    wav_of,
)
from tests.entrypoints.playground.browser import Playground, chromium
from tests.support.metrics import scrape
from tests.support.tiny import PATCH, TINY, hear

LONG = "red " * 8  # one piece, which runs on for 58 patches


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextmanager
def raw_request(strict, body, length):
    """A connection that has sent a request, and reads only when it is told to."""
    with strict.narrow_connection() as connection:
        head = f"POST {SPEECH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n"
        head += f"content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection


def test_a_healthy_server_has_already_spoken(strict):
    assert strict.successes_at_start >= 2


def test_vllm_omni_defaults(strict):
    assert strict.speech("Red", max_new_tokens=1).headers["content-type"] == "audio/wav"
    assert len(strict.speech("Red", response_format="pcm", max_new_tokens=1).content) == 2 * PATCH
    assert {"default", "alloy", "earlier"} <= set(strict.get(VOICES).json()["voices"])


def test_with_no_listener_times_are_estimated_and_checks_are_refused(strict):
    *_, times, _ = strict.events("Red blue", word_timestamps=True, max_new_tokens=7)
    assert (times["estimated"], [word["word"] for word in times["words"]]) == (
        True,
        ["Red", "blue"],
    )
    error = refusal(strict.speech("Red", verify=True))
    assert error["param"] == "verify" and "`listener` setting" in error["message"]


def test_voices_are_shared_and_imported(strict, api, low, high):
    def voice_of(name):
        return hear(strict.samples("Tiger.", voice=name, max_new_tokens=4)).voices

    assert (voice_of("earlier"), voice_of("imported")) == (["low"], ["high"])
    api.upload("earlier", wav_of(high))
    assert voice_of("earlier") == ["high"]
    assert "limit" in refusal(strict.upload("one too many", wav_of(low)))["message"]
    api.delete(f"{VOICES}/earlier")
    assert refusal(strict.speech("Tiger.", voice="earlier"))["param"] == "voice"


@pytest.mark.slow
def test_a_runaway_opening_is_retaken_unless_it_is_streamed(strict):
    def takes(request):
        before = strict.patches_made()
        reply = request()
        return (strict.patches_made() - before) / 16, reply  # the cap for one token

    count, events = takes(lambda: strict.events("red", response_format="pcm"))
    assert (count, events[-1]["finish_reason"]) == (1, "length")
    count, whole = takes(lambda: strict.speech("red"))
    assert (count, whole.headers["x-finish-reason"]) == (3, "length")
    assert len(whole.content) == 44 + 2 * 16 * PATCH
    count, _ = takes(lambda: strict.post(f"{SPEECH}/batch", json={"items": [{"input": "red"}]}))
    assert count == 3
    count, mp3 = takes(lambda: strict.speech("red", response_format="mp3", stream=False))
    assert (count, mp3.headers["x-finish-reason"]) == (3, "length")
    count, events = takes(lambda: strict.events("red", response_format="pcm", stream=False))
    assert (count, events[-1]["usage"]["output_tokens"]) == (3, 16)


def test_a_later_piece_is_retaken_in_an_mp3_stream(strict, low):
    """The second piece is the shorter, so it runs away before its turn on any machine."""
    before = scrape(strict.server)["retakes_total"]
    text = "red red red red red red red\n\nred red red"
    reply = strict.speech(text, response_format="mp3", ref_audio=data_url(wav_of(low)))
    assert reply.headers["transfer-encoding"] == "chunked"
    assert scrape(strict.server)["retakes_total"] > before


def test_a_lora_comes_and_goes_while_serving_but_only_with_the_key(strict, tmp_path):
    lora = {"lora_name": "ann", "lora_path": str(write_adapter(tmp_path / "ann", TINY, 0))}
    with httpx.Client(base_url=strict.server.url, trust_env=False) as stranger:
        assert stranger.post("/v1/load_lora_adapter", json=lora).status_code == 401
        refusal(stranger.post("/adapters", json={"name": "ann", "src": lora["lora_path"]}))
        refusal(strict.speech("red", model="ann"), 404)
        strict.post("/v1/load_lora_adapter", json=lora).raise_for_status()
        refusal(stranger.delete("/adapters/ann"))
    base, adapted = (strict.samples("red", model=m, max_new_tokens=2) for m in ("strict", "ann"))
    assert abs(base - adapted).max() > 1e-3
    strict.post("/v1/unload_lora_adapter", json={"lora_name": "ann"}).raise_for_status()
    refusal(strict.speech("red", model="ann"), 404)


def test_size_limits(strict, low):
    error = refusal(strict.speech("Red", ref_audio=data_url(wav_of(low) * 2)), 413)
    assert error["param"] == "ref_audio"
    with raw_request(strict, b"", 10**10) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    refusal(strict.post(SPEECH, content=iter([b" " * 100_000] * 5)), 413)


def test_a_body_or_a_config_that_never_comes(strict):
    with raw_request(strict, b"{", 100) as connection, strict.socket() as session:
        assert connection.recv(12) == b"HTTP/1.1 408"
        assert "session.config" in session.receive()["message"]


def test_too_many_open_requests(strict):
    with ExitStack() as sessions:
        for _ in range(5):
            sessions.enter_context(strict.socket({}))
        wait_for(lambda: strict.load() == 5)
        response = strict.speech("Red")
        refusal(response, 503)
        assert response.headers["retry-after"] == "1"
        with strict.socket() as extra:
            assert "full" in extra.receive()["message"]
            with pytest.raises(ConnectionClosed, match="1013"):
                extra.receive()
    wait_for(lambda: strict.load() == 0)


@pytest.mark.slow
def test_vllms_queue_limit_turns_newcomers_away_but_cuts_no_speech(strict, low):
    fields = {"ref_audio": data_url(wav_of(low)), "max_new_tokens": 36}
    with ExitStack() as streams:
        with strict.held_engine() as engine:
            for _ in range(2):
                streams.enter_context(engine.open_stream(LONG))
            # Its second piece is made ahead, and meets a full queue.
            session = streams.enter_context(strict.socket({"stream_audio": True, **fields}))
            session.send("input.text", text="red red red! red red red! ")
            engine.run_for(session.until, "audio.start")
            refusal(strict.speech("Red"), 503)
        end = session.say("")[-1]
    assert (end["finish_reason"], end["total_sentences"]) == ("length", 2)
    wait_for(lambda: strict.load() == 0)


def test_leaving_before_any_answer_frees_the_engine(strict):
    body = json.dumps({"input": LONG}).encode()
    with strict.held_engine() as engine:
        with raw_request(strict, body, len(body)):
            engine.run_until(engine.patches)
        engine.assert_freed()
        assert engine.patches() < 20


def test_a_stalled_reader_is_dropped(strict):
    body = json.dumps({"input": LONG * 1000, "response_format": "pcm"}).encode()
    before = strict.patches_made()
    with raw_request(strict, body, len(body)) as connection:
        wait_for(lambda: strict.metric("generation_tokens_total") > before)
        wait_for(lambda: strict.load() == 0)
        sent = b"".join(iter(lambda: connection.recv(1 << 20), b""))
    assert sent.startswith(b"HTTP/1.1 200")
    assert not sent.endswith(b"0\r\n\r\n")
    strict.patches_made()


def test_the_playground_offers_each_model_and_marks_a_runaway(strict, browser):
    with Playground(browser, strict.server.url) as ui:
        ui.connect()
        assert ui["model"].locator("option").all_text_contents() == ["strict", "alias"]
        ui["model"].select_option("alias")
        ui.speak("red")
        assert ui.outcome().startswith("Cut short")
        (request,) = (request for request in ui.requests if request.method == "POST")
        assert request.post_data_json["model"] == "alias"
        assert '"model": "alias"' in ui["snippet"].inner_text()


@pytest.fixture(scope="module")
def last_words(strict):
    """Kills the engine under three streams. Gives the events' text, and the socket's messages."""
    assert "Traceback" not in strict.server.log.read_text()

    def read(response):
        data = b""
        with pytest.raises(httpx.RemoteProtocolError):
            for part in response.iter_bytes():
                data += part
        return data

    with (
        strict.held_engine() as engine,
        engine.open_stream(LONG) as raw,
        engine.open_stream(LONG, stream_format="sse") as events,
        strict.socket({"stream_audio": True}) as session,
        ThreadPoolExecutor(2) as pool,
    ):
        session.send("input.text", text=LONG)
        session.send("input.done")
        engine.run_for(session.until, "audio.start")
        engine.core.kill()
        _, text = pool.map(read, (raw, events))
        return text.decode(), session.until("session.done")


def test_if_the_engine_dies_every_stream_ends_in_an_error(last_words):
    text, (*_, done, error, _) = last_words
    last = read_events(text)[-1]
    assert (last["type"], last["error"]["code"]) == ("speech.audio.error", 500)
    assert (done["error"], error["type"]) == (True, "error")


def test_the_playground_shows_the_error_of_a_stream_whose_engine_died(api, browser, last_words):
    """The page is played that stream, as the server has no room for a fourth."""
    text, _ = last_words
    with Playground(browser, api.server.url) as ui:
        ui.connect()
        ui.page.route(f"**{SPEECH}", lambda route: route.fulfill(body=text))
        ui.speak("red")
        ui.assert_failed(read_events(text)[-1]["error"]["message"])
        assert ui["length"].inner_text()
