"""What an agent uses: flushes, contexts, and cancels that say how far speech went."""

from collections import defaultdict

from tests.entrypoints.api import frames_of, from_pcm, prose
from tests.support.tiny import RATE, hear

PCM = {"stream_audio": True, "seed": 0}


def heard(messages):
    return hear(from_pcm(b"".join(frames_of(messages))))


def by_context(messages):
    sorted_out, speaking = defaultdict(list), None
    for message in messages:
        if message["type"] in ("audio.start", "audio.resume"):
            speaking = message["context_id"]
        sorted_out[message.get("context_id", speaking)].append(message)
    return sorted_out


def test_a_short_opening_is_not_held_for_the_next_sentence(api):
    with api.socket(PCM) as socket:
        socket.send("input.text", text="(low voice)Tiger. Red bl")
        assert heard(socket.until("audio.done")) == (["tiger"], ["low"])
        assert heard(socket.say("ack.")) == (["red", "black"], ["low"] * 2)


def test_a_delay_lets_unfinished_text_go(api):
    with api.socket(PCM | {"max_buffer_delay_ms": 50}) as socket:
        socket.send("input.text", text="Red black")
        assert heard(socket.until("audio.done")).text == "red black"
        socket.send("input.cancel")
        socket.until("audio.cancelled")
        socket.send("session.config", max_buffer_delay_ms=0, split_granularity="none")
        assert "max_buffer_delay_ms" in socket.receive()["message"]


def test_each_flush_is_answered_after_its_audio(api):
    with api.socket(PCM | {"split_granularity": "none"}) as socket:
        socket.send("input.flush")
        for text in ("(high voice)Red black", " six two"):
            socket.send("input.text", text=text)
            socket.send("input.flush")
        assert socket.receive() == {"type": "audio.flushed", "utterance_index": 0}
        assert heard(socket.until("audio.flushed")).text == "red black"
        assert heard(socket.until("audio.flushed")) == (["six", "two"], ["high"] * 2)
        assert socket.say("")[-1]["total_sentences"] == 2


def test_a_flush_is_answered_after_an_error_too(api):
    with api.socket(PCM) as socket:
        socket.send("input.text", text="[pause:11s] Red")
        assert socket.receive()["type"] == "error"
        socket.send("input.flush")
        assert socket.receive()["type"] == "audio.flushed"


def test_contexts_speak_at_once_each_in_its_voice(api):
    with api.socket(PCM) as socket:
        with api.held_engine():
            for voice, text in (("low", "Red black six"), ("high", "Two white tiger")):
                socket.send("session.config", **PCM, instructions=f"{voice} voice")
                socket.send("input.text", text=text, context_id=voice)
            for voice in ("low", "high"):
                socket.send("input.done", context_id=voice)
            socket.send("input.cancel", context_id="other")
            assert socket.receive()["context_id"] == "other"
        messages = socket.until("session.done") + socket.until("session.done")
    assert "audio.resume" in {message["type"] for message in messages}
    assert {name: heard(each) for name, each in by_context(messages).items()} == {
        "low": (["red", "black", "six"], ["low"] * 3),
        "high": (["two", "white", "tiger"], ["high"] * 3),
    }


def test_a_cancel_ends_one_context_and_says_how_far_it_got(api):
    text = prose(60)[0]
    with api.socket(PCM | {"speed": 1.25}) as socket:
        with api.held_engine() as engine:
            socket.send("input.text", text="Purple", context_id="other")
            socket.send("input.text", text=text, context_id="long")
            messages = engine.run_for(socket.until, "audio.done")
            socket.send("input.cancel", context_id="long")
            *more, cancelled = socket.until("audio.cancelled")
        socket.send("input.done", context_id="other")
        after = by_context(socket.until("session.done"))
    messages += more
    whole = sum(message["type"] == "audio.done" for message in messages)
    sentences = [message["sentence_text"] for message in messages if "sentence_text" in message]
    assert cancelled == {
        "type": "audio.cancelled",
        "context_id": "long",
        "utterance_index": 1,
        "audio_seconds": round(sum(map(len, frames_of(messages))) / 2 / RATE, 3),
        "characters": len(" ".join(sentences[:whole])),
    }
    assert 0 < cancelled["characters"] < len(text)
    assert list(after) == ["other"]


def test_a_cancel_with_no_context_ends_them_all(api):
    with api.socket(PCM) as socket:
        for name in "ab":
            socket.send("input.text", text="Red", context_id=name)
        socket.send("input.cancel")
        assert [socket.receive()["context_id"] for _ in "ab"] == ["a", "b"]
        assert heard(socket.say("Tiger.")).words == ["tiger"]
