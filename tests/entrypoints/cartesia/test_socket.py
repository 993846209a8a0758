"""/cartesia/tts/websocket, message by message. tests/clients has the real clients."""

import base64
import json
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.sync.client import connect

from tests.entrypoints.api import KEY, VOICES, Socket, assert_same, from_pcm, wav_of
from tests.support.listening import assert_timed
from tests.support.metrics import scrape
from tests.support.tiny import PATCH, RATE, hear

FORMAT = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": RATE}
MANNER = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "Low"}, "seed": 0}


class Cartesia(Socket):
    def write(self, context, transcript, goes_on=True, **fields):
        message = {"context_id": context, "transcript": transcript, "continue": goes_on}
        self.raw.send(json.dumps(MANNER | {"output_format": FORMAT} | message | fields))


@contextmanager
def open_socket(api):
    url = f"{api.server.url.replace('http', 'ws')}/cartesia/tts/websocket?cartesia_version=1"
    headers = {"x-api-key": KEY}
    with connect(url, additional_headers=headers, proxy=None, ping_interval=None) as raw:
        yield Cartesia(raw)


@pytest.fixture(scope="module", autouse=True)
def voices(api, low, high):
    for name, clip in (("Low", low), ("High", high)):
        api.upload(name, wav_of(clip), ref_text="Red blue.").raise_for_status()
    yield
    for name in ("Low", "High"):
        api.delete(f"{VOICES}/{name}")


def samples_in(messages, context):
    chunks = (m for m in messages if (m["type"], m["context_id"]) == ("chunk", context))
    return from_pcm(b"".join(base64.b64decode(chunk["data"]) for chunk in chunks))


def words_in(messages):
    times = [m["word_timestamps"] for m in messages if m["type"] == "timestamps"]
    rows = (row for each in times for row in zip(*each.values(), strict=True))
    return [dict(zip(("word", "start", "end"), row, strict=True)) for row in rows]


def test_contexts_interleave_and_each_keeps_its_first_voice(api):
    before = scrape(api.server)["audio_seconds_total"]
    with open_socket(api) as socket:
        socket.write("a", "Purple ti")
        socket.write("b", "Yellow ", voice="High")
        socket.write("a", "ger.", voice="low", language="en")
        socket.write("a", "", False, voice="High")
        socket.write("b", "monkey.", False, voice=None)
        messages = socket.until("done") + socket.until("done")
    assert hear(samples_in(messages, "a")) == (["purple", "tiger"], ["low"] * 2)
    assert hear(samples_in(messages, "b")) == (["yellow", "monkey"], ["high"] * 2)
    assert {(m["type"], m["status_code"], m["done"]) for m in messages} == {
        *(("chunk", 206, False), ("done", 200, True))
    }
    assert scrape(api.server)["audio_seconds_total"] - before == pytest.approx(16 * PATCH / RATE)
    assert_same(samples_in(messages, "a"), api.samples("Purple tiger.", voice="Low"))


def test_words_in_another_voice_than_their_contexts_are_refused(api):
    with open_socket(api) as socket:
        socket.write("a", "Purple ")
        socket.write("a", "tiger.", False, voice="High")
        assert "voice can't change" in socket.until("error")[-1]["message"]


def test_the_sdks_own_format_and_model_change_nothing_in_a_context(api):
    filled_in = {"encoding": "pcm_f32le", "sample_rate": 44_100}
    with open_socket(api) as socket:
        socket.write("a", "Purple ")
        socket.write("a", "tiger.", False, output_format=filled_in, model_id="sonic-latest")
        samples = samples_in(socket.until("done"), "a")
    assert_same(samples, api.samples("Purple tiger.", voice="Low"))


def test_later_words_may_have_another_speed_or_volume(api):
    with open_socket(api) as socket:
        socket.write("a", "Yellow monkey. ", flush=True, add_timestamps=True)
        socket.write("a", "Purple tiger. ", generation_config={"speed": 0.5})
        socket.write("a", "Purple tiger.", flush=True, generation_config={"volume": 0.5})
        socket.write("a", "", False)
        messages = socket.until("done")
    samples, usual = samples_in(messages, "a"), api.samples("Purple tiger.", voice="Low")
    assert len(samples) == pytest.approx((8 + 16 + 8) * PATCH, abs=10)
    assert_same(samples[-len(usual) :], usual / 2)
    assert [m["flush_id"] for m in messages if m["type"] == "flush_done"] == [1, 2]
    words = words_in(messages)
    assert_timed(words[2:4], [(4, 8), (8, 12)], speed=0.5)
    assert_timed(words[:2] + words[4:], [(0, 4), (4, 8), (24, 28), (28, 32)])


def test_nothing_follows_an_error_from_before_a_change_of_speed(api):
    with open_socket(api) as socket:
        socket.write("bad", '<break time="99s"/>Red. ')
        socket.write("bad", "Blue.", False, speed="fast")
        socket.until("error")
        socket.write("good", "Red blue green yellow.", False)
        assert {message["context_id"] for message in socket.until("done")} == {"good"}


def test_a_flush_or_a_delay_says_what_is_held(api):
    with open_socket(api) as socket:
        socket.write("a", "Red blue", flush=True)
        first = socket.until("flush_done")
        socket.write("a", " green", flush=True)
        second = socket.until("flush_done")
        socket.write("b", "Tiger ", max_buffer_delay_ms=0)
        assert socket.receive()["context_id"] == "b"
    assert [hear(samples_in(each, "a")).text for each in (first, second)] == ["red blue", "green"]
    assert [{m["flush_id"] for m in each} for each in (first, second)] == [{1}, {2}]


def test_times_are_of_the_callers_words_from_the_contexts_start(api):
    fields = {"add_timestamps": True, "generation_config": {"speed": 0.8, "emotion": "sad"}}
    with open_socket(api) as socket:
        socket.write("a", "**Yellow** monkey. ", max_buffer_delay_ms=0, **fields)
        socket.write("a", "Purple tiger.", False)
        words = words_in(socket.until("done"))
    assert [word["word"] for word in words] == ["Yellow", "monkey.", "Purple", "tiger."]
    assert_timed(words, [(0, 4), (4, 8), (8, 12), (12, 16)], speed=0.8)


def test_a_cancel_frees_the_engine_and_nothing_more_of_its_context_comes(api):
    with open_socket(api) as socket:
        with api.held_engine() as engine:
            socket.write("a", "Red blue green. " * 50)
            engine.run_for(socket.receive)
            socket.raw.send(json.dumps({"context_id": "a", "cancel": True}))
            engine.assert_freed()
        socket.write("b", "Tiger.", False)
        messages = socket.until("done")
    contexts = [message["context_id"] for message in messages]
    assert contexts == sorted(contexts) and hear(samples_in(messages, "b")).text == "tiger"
    assert len(samples_in(messages, "a")) < 50 * PATCH


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"voice": "nobody"}, "Unknown voice 'nobody'"),
        ({"voice": {"mode": "embedding", "embedding": [0.5]}}, "voice needs an id"),
        ({"output_format": FORMAT | {"container": "mp3"}}, "output_format.container"),
        ({"max_buffer_delay_ms": -1}, "max_buffer_delay_ms"),
        ({"transcript": '<break time="99s"/>Red.', "flush": True}, "99s"),
    ],
)
def test_a_fault_ends_its_context_once_and_no_other(api, fields, cause):
    with open_socket(api) as socket:
        socket.write("good", "Purple ")
        socket.write("bad", **{"transcript": "Red "} | fields)
        error = socket.until("error")[-1]
        socket.write("bad", "blue.", False)
        socket.write("good", "tiger.", False)
        rest = socket.until("done")
    assert (error["context_id"], error["status_code"], error["done"]) == ("bad", 400, False)
    assert cause in error["message"] == error["error"]
    assert {message["context_id"] for message in rest} == {"good"}
    assert hear(samples_in(rest, "good")).text == "purple tiger"


def test_a_turn_with_nothing_to_say_ends_and_bad_json_ends_nothing(api):
    with open_socket(api) as socket:
        socket.raw.send("{")
        assert "not valid JSON" in socket.receive()["message"]
        socket.write("a", " ", False)
        assert not np.any(samples_in(socket.until("done"), "a"))
