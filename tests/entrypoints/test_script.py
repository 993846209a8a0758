"""Markup, pauses, voices and the lexicon, as they are heard on each way in."""

import base64

import numpy as np
import psutil
import pytest

from tests.entrypoints.api import (
    SPEECH,
    VOICES,
    assert_same,
    audio_in,
    decode,
    frames_of,
    from_pcm,
    refusal,
    wav_of,
)
from tests.support.metrics import scrape
from tests.support.tiny import PATCH, RATE, hear

PCM = {"response_format": "pcm", "sample_rate": RATE}
SCRIPT = (
    "(high voice)### Summer\nThe **kitten** [two](https://example.com/nine) 🎉 [pause:0.8s]"
    '<voice name="Reader">six <sub alias="eight">nine</sub></voice> red<break time="250ms"/>'
)
LEXICON = {"kitten": "tiger"}


@pytest.fixture(scope="module")
def reader(api, low):
    api.upload("reader", wav_of(low), ref_text="Red blue.").raise_for_status()
    yield
    api.delete(f"{VOICES}/reader")


def stretches(samples, rate=RATE):
    """The speech between pauses, and each pause's seconds. The model never holds an exact zero."""
    edges = np.flatnonzero(np.diff(np.r_[False, samples == 0, False])).reshape(-1, 2)
    gaps = edges[np.diff(edges)[:, 0] >= 0.2 * rate]
    speech = np.split(samples, gaps.ravel())[::2]
    return [part for part in speech if len(part)], list(np.diff(gaps)[:, 0] / rate)


def starts_of(messages):
    return [message["sentence_text"] for message in messages if message["type"] == "audio.start"]


def over_socket(api, text, size, **config):
    with api.socket(PCM | config) as session:
        for start in range(0, len(text), size):
            session.send("input.text", text=text[start : start + size])
        session.send("input.done")
        return session.until("session.done")


@pytest.mark.slow
def test_a_script_sounds_the_same_on_every_way_in(api, reader):
    samples = api.samples(SCRIPT, lexicon=LEXICON)
    heading, pause = 4 * PATCH, len(samples) - (4 + 7 + 5 + 6 + 4) * PATCH - 12_000
    assert 0.2 * RATE <= pause <= RATE
    assert not samples[heading : heading + pause].any()
    heard = hear(np.delete(samples, slice(heading, heading + pause)))
    assert heard.text == "summer tiger two six eight red"
    assert heard.voices == ["high", "high", "high", "low", "low", "high"]

    assert_same(from_pcm(audio_in(api.events(SCRIPT, lexicon=LEXICON, **PCM))), samples)
    whole = api.speech(SCRIPT, lexicon=LEXICON, response_format="wav")
    assert_same(decode(whole.content, "wav")[0], samples)
    batch = {"items": [{"input": SCRIPT}], "lexicon": LEXICON, "seed": 0} | PCM
    (result,) = api.post(f"{SPEECH}/batch", json=batch).json()["results"]
    assert_same(from_pcm(base64.b64decode(result["audio_data"])), samples)
    for size, stream_audio in (1, True), (1000, False):
        messages = over_socket(api, SCRIPT, size, lexicon=LEXICON, stream_audio=stream_audio)
        assert starts_of(messages) == ["Summer.", "The tiger two", "six eight", "red", ""]
        assert_same(from_pcm(b"".join(frames_of(messages))), samples)


@pytest.mark.parametrize(
    ("format", "rate", "speed"),
    [("pcm", 44_100, 0.25), ("wav", 48_000, 4), ("flac", 16_000, 1.5)],
)
def test_a_pause_is_exact_at_any_speed_and_rate(api, format, rate, speed):
    def say(text):
        data = api.speech(text, response_format=format, sample_rate=rate, speed=speed).content
        return from_pcm(data) if format == "pcm" else decode(data, format)[0]

    long, short = say("red [pause:2s] blue"), say("red [pause:250ms] blue")
    assert len(long) - len(short) == pytest.approx(1.75 * rate, abs=1)
    assert stretches(long, rate)[1][0] >= 1.99
    assert len(say("[pause:1.5s]")) == 1.5 * rate


def test_a_pause_is_not_speech_and_no_stream_runs_dry_by_it(api):
    before = scrape(api.server)
    events = api.events(f"{'[pause:10s]' * 6}red [pause:2s] blue", max_new_tokens=8, **PCM)
    samples = from_pcm(audio_in(events))
    assert len(samples) == 62 * RATE + 8 * PATCH
    assert hear(samples[60 * RATE :][: 4 * PATCH]).words == ["red"]
    assert hear(samples[-4 * PATCH :]).words == ["blue"]
    assert (events[-1]["finish_reason"], events[-1]["usage"]["output_tokens"]) == ("stop", 8)
    assert scrape(api.server)["dry_streams_total"] == before["dry_streams_total"]


def test_minutes_of_silence_are_never_held(api):
    process = psutil.Process(api.server.process.pid)
    before, most, size = process.memory_info().rss, 0, 0
    with api.socket(PCM) as session:
        session.send("input.text", text="[pause:10s]" * 60)
        session.send("input.done")
        while (message := session.receive())["type"] != "session.done":
            assert len(message.get("data", b"")) <= 10 * RATE * 2
            size += len(message.get("data", b""))
            most = max(most, process.memory_info().rss)
    assert size == 600 * RATE * 2
    assert most - before < size / 2


@pytest.mark.parametrize("text", ["😊", "...", "---"])
def test_nothing_to_say_is_a_short_silence(api, text):
    samples = api.samples(text)
    assert (len(samples), samples.any()) == (0.3 * RATE, False)
    assert len(decode(api.speech(text).content, "mp3")[0]) >= len(samples)
    messages = over_socket(api, text, 1)
    assert frames_of(messages) == [bytes(2 * len(samples))]
    assert messages[-1]["finish_reason"] == "stop"
    assert refusal(api.speech(text, markup=False))["param"] == "input"
    assert over_socket(api, text, 1, markup=False)[-1]["finish_reason"] == "error"


@pytest.mark.parametrize(
    ("text", "fields", "words", "pauses"),
    [
        ("- red two six two\n- six six two red", {}, "red two six two six six two red", 1),
        ("Red blue.\n\n* * *\n\nSix two.", {}, "red blue six two", 1),
        ("<think>nine</think>Red ![one](two) blue.[1]\n```\nsix\n```", {}, "red blue", 0),
        ("(1) Red blue(lemon apple)", {}, "one red blue lemon apple", 0),
        ("(summer) Hello [pause:2s]", {"markup": False}, "summer hello two", 0),
        ("Red 2nd, 1.5 blue", {"normalize": True}, "red one five blue", 0),
    ],
)
def test_the_words_that_are_said(api, text, fields, words, pauses):
    messages = over_socket(api, text, 3, **fields)
    ends = [np.trim_zeros(from_pcm(frame), "f") for frame in frames_of(messages)]
    speech = [np.pad(end, (-len(end) % PATCH, 0)) for end in ends]
    assert hear(np.concatenate(speech)).text == words
    assert sum(not from_pcm(frame)[:4800].any() for frame in frames_of(messages)[1:]) == pauses


def test_two_leading_brackets_both_describe_the_voice(api):
    assert_same(api.samples("(slow)(high voice)Hello"), api.samples("(slow, high voice)Hello"))


def test_each_voice_with_no_clip_has_its_own_anchor_which_grows_past_a_title(api):
    text = '(low voice)Red<voice name="default">six two</voice>blue lemon<break time="1ms"/>apple'
    events = api.events(f'{text}<voice name="default">tiger</voice>', **PCM)
    heard = hear(np.delete(from_pcm(audio_in(events)), slice(18 * PATCH, 18 * PATCH + 48)))
    assert heard.voices == ["low", "medium", "medium", "low", "low", "low", "medium"]
    assert events[-1]["usage"]["input_token_details"]["audio_tokens"] == 4 + (4 + 8) + 6


@pytest.mark.parametrize(
    ("ending", "param", "cause"),
    [
        ('<voice name="nobody">blue</voice>', "voice", "Unknown voice 'nobody'"),
        ('<break time="soon"/>', "input", "soon"),
        ("[pause:11s]", "input", "10"),
    ],
)
def test_a_mistake_at_the_end_is_reported_before_any_audio(api, ending, param, cause):
    text = "Red black white six two. " * 400 + ending
    before = api.patches_made()
    error = refusal(api.speech(text, **PCM))
    assert (error["param"], cause in error["message"]) == (param, True)
    with api.socket(PCM) as session:
        failed, done = session.say(text + " Red.")
        assert (failed["message"], done["finish_reason"]) == (error["message"], "error")
        assert api.patches_made() == before
        assert hear(from_pcm(*frames_of(session.say("Tiger.")))).words == ["tiger"]


def test_a_bad_lexicon_is_refused_on_every_way_in(api):
    for lexicon in {"red": ""}, dict.fromkeys(map(str, range(1001)), "red"):
        assert refusal(api.speech("Red.", lexicon=lexicon))["param"] == "lexicon"
    endless = api.speech("a " * 10_000, lexicon={"a": "six " * 50})
    assert "makes the text too long" in refusal(endless)["message"]
    with api.socket({"lexicon": {"red": ""}}) as session:
        assert "lexicon" in session.receive()["message"]
