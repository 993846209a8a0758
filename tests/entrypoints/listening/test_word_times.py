"""Word times over HTTP, on a server with a listener."""

import base64

import pytest

from tests.entrypoints.api import SPEECH, assert_same, audio_in, from_pcm, refusal, wait_for
from tests.support.listening import assert_timed
from tests.support.tiny import RATE

PCM = {"response_format": "pcm", "sample_rate": RATE}


def timed(api, text, **fields):
    events = api.events(text, word_timestamps=True, **PCM, **fields)
    assert events[-1]["type"] == "speech.audio.done"
    pieces = [event for event in events if event["type"] == "speech.audio.timestamps"]
    assert not any(piece["estimated"] for piece in pieces)
    return [word for piece in pieces for word in piece["words"]], events


def test_words_are_timed_and_the_audio_is_as_without(api):
    text = "Red monkey, yellow computer."
    words, events = timed(api, text)
    assert [word["word"] for word in words] == text.split()
    assert_timed(words, [(0, 3), (3, 7), (7, 11), (11, 16)])
    assert_same(from_pcm(audio_in(events)), api.samples(text))


def test_times_are_those_of_the_delivered_audio_and_words_are_the_callers(api):
    text = "**Red** fruit [pause:1.6s] _yellow_ tiger"
    words, _ = timed(api, text, speed=2, lexicon={"fruit": "apple lemon"})
    assert [word["word"] for word in words] == ["Red", "fruit", "yellow", "tiger"]
    # The pause keeps its length, which is that of 20 patches at this speed.
    assert_timed(words, [(0, 3), (3, 11), (31, 35), (35, 39)], speed=2)


def test_chinese_goes_by_character(api):
    words, _ = timed(api, "一二四五。")
    assert [word["word"] for word in words] == ["一", "二", "四", "五。"]
    starts = [word["start"] for word in words]
    assert starts == sorted(starts)


def test_words_that_a_cap_left_unsaid_have_no_times(api):
    words, _ = timed(api, "Red monkey yellow computer forest chicken.", max_new_tokens=7)
    assert [word["word"] for word in words] == ["Red", "monkey"]


def test_audio_does_not_wait_for_the_listener(api):
    with (
        api.held_listener(),
        api.open_stream(
            "Red monkey.[pause:0s]Blue tiger.", word_timestamps=True, stream_format="sse", **PCM
        ) as response,
    ):
        size, wanted = 0, 2 * round(15 * 0.16 * RATE)
        for line in response.iter_lines():
            assert "timestamps" not in line
            if '"audio"' in line:
                size += len(base64.b64decode(line.split('"audio":"')[1].partition('"')[0]))
            if size == wanted:
                break
    assert size == wanted


def test_a_socket_gets_each_sentences_times_from_its_utterances_start(api):
    with api.socket({"word_timestamps": True, "verify": True, "stream_audio": True}) as session:
        messages = session.say("Yellow monkey.[pause:0.64s]Purple tiger.")
    pieces = [message for message in messages if message["type"] == "audio.timestamps"]
    assert [(each["sentence_index"], each["estimated"]) for each in pieces] == [(0, 0), (1, 0)]
    words = [word for piece in pieces for word in piece["words"]]
    assert_timed(words, [(0, 4), (4, 8), (12, 16), (16, 20)])
    assert messages[-1]["verification"]["pieces"] == 2


def test_a_listener_that_dies_is_replaced(api):
    (dead := api.listener()).kill()
    dead.wait(60)
    wait_for(lambda: api.speech("Red blue.", verify=True).status_code == 200)
    assert api.listener().pid != dead.pid


def test_a_batch_has_words_for_the_items_that_ask(api):
    items = [{"input": "Blue tiger."}, {"input": "Red.", "word_timestamps": False}]
    reply = api.post(f"{SPEECH}/batch", json={"items": items, "word_timestamps": True, "seed": 0})
    first, second = reply.json()["results"]
    assert first["estimated"] is False
    assert_timed(first["words"], [(0, 4), (4, 8)])
    assert not second.keys() & {"words", "estimated", "verification"}


@pytest.mark.parametrize("fields", [{}, {"stream_format": "audio"}, {"response_format": "wav"}])
def test_a_reply_with_no_place_for_them_is_refused(api, fields):
    error = refusal(api.speech("Red.", word_timestamps=True, **fields))
    assert error["param"] == "word_timestamps"
    assert "sse" in error["message"]
