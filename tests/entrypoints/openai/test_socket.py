import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK

from tests.entrypoints.api import data_url, decode, frames_of, from_pcm, prose, wav_of
from tests.support.tiny import PATCH, hear
from vllm_voxtalker.audio.formats import DIGITAL_SOURCE_TYPE

PCM = {"stream_audio": True, "seed": 0}


def heard(messages):
    return hear(from_pcm(b"".join(frames_of(messages))))


def test_a_sentence_is_said_while_the_next_is_written(api):
    with api.socket({"seed": 3}) as socket:
        for fragment in ("(low vo", "ice)Red bl", "ack six. Two whi"):
            socket.send("input.text", text=fragment)
        start, file, done = socket.until("audio.done")
        *second, end = socket.say("te red.")
    place = {"utterance_index": 0, "sentence_index": 0}
    assert start == {
        "type": "audio.start",
        **place,
        "sentence_text": "Red black six.",
        "format": "wav",
        "sample_rate": 48_000,
    }
    assert done == {
        "type": "audio.done",
        **place,
        "total_bytes": len(file["data"]),
        "error": False,
        "finish_reason": "stop",
    }
    assert hear(*decode(file["data"], "wav")) == (["red", "black", "six"], ["low"] * 3)
    assert second[0]["sentence_index"] == 1
    assert hear(*decode(second[1]["data"], "wav")) == (["two", "white", "red"], ["low"] * 3)
    assert (end["utterance_index"], end["total_sentences"], end["seed"]) == (0, 2, 3)


def test_the_voice_lasts_until_the_config_or_description_changes(api):
    with api.socket(PCM) as socket:
        first = socket.say("(high voice)Red blue.")
        assert len(frames_of(first)) > 1
        assert heard(socket.say("Tiger.")) == (["tiger"], ["high"])
        socket.send("session.config", **PCM)
        assert heard(socket.say("Tiger.")).voices == ["high"]
        assert heard(socket.say("(low voice)Red blue.")).voices == ["low", "low"]
        assert heard(socket.say("Tiger.")).voices == ["low"]
        socket.send("session.config", **PCM | {"seed": 1})
        last = socket.say("Tiger.")
    assert heard(last).voices == ["medium"]
    assert last[-1]["utterance_index"] == 5


def test_the_next_sentence_is_begun_while_one_is_sent(api, low):
    with api.socket(PCM | {"ref_audio": data_url(wav_of(low))}) as socket:
        with api.held_engine() as engine:
            socket.send("input.text", text="Red black six two. Two white red six.")
            socket.send("input.done")
            messages = engine.run_for(lambda: [socket.receive() for _ in range(5)])
            assert api.running() == 2
        messages += socket.until("session.done")
    assert heard(messages).text == "red black six two two white red six"


@pytest.mark.parametrize(
    ("granularity", "mark", "count"), [("none", ".", 1), ("sentence", ",", 1), ("clause", ",", 2)]
)
def test_granularity(api, granularity, mark, count):
    with api.socket(PCM | {"split_granularity": granularity}) as socket:
        assert socket.say(f"Red six two{mark} Six two red.")[-1]["total_sentences"] == count


def test_cancel_frees_the_engine_and_keeps_the_voice(api):
    with api.socket(PCM) as socket:
        with api.held_engine() as engine:
            socket.send("input.text", text=f"(low voice){prose(100)[0]}")
            engine.run_for(socket.until, "audio.start")
            engine.run_for(lambda: [socket.receive() for _ in range(7)])
            socket.send("input.cancel")
            assert socket.until("audio.cancelled")[-1]["utterance_index"] == 0
            engine.assert_freed()
        after = socket.say("Tiger.")
        socket.send("input.cancel")
        assert socket.receive() == {"type": "audio.cancelled", "utterance_index": None}
    assert (after[0]["type"], after[0]["utterance_index"]) == ("audio.start", 1)
    assert heard(after) == (["tiger"], ["low"])


def test_leaving_frees_the_engine_even_while_nothing_is_sent(api):
    with api.held_engine() as engine:
        with api.socket({}) as socket:
            socket.send("input.text", text="Computer computer computer computer computer. Red")
            engine.run_until(engine.patches)
        engine.assert_freed()
        assert engine.patches() < 15


def test_the_cap_is_on_each_utterance(api):
    with api.socket(PCM | {"max_new_tokens": 11}) as socket:
        for _ in range(2):
            messages = socket.say("Red six two. Two red six. Six two red.")
            assert len(np.concatenate([from_pcm(f) for f in frames_of(messages)])) == 11 * PATCH
            assert messages[-2]["finish_reason"] == messages[-1]["finish_reason"] == "length"


def test_close_lets_the_text_so_far_be_said(api):
    with api.socket(PCM) as socket:
        socket.send("input.text", text="Tiger.")
        socket.send("session.close")
        assert heard(socket.until("session.done")).words == ["tiger"]
        with pytest.raises(ConnectionClosedOK):
            socket.receive()


def test_errors_after_a_valid_config_leave_the_session_open(api):
    with api.socket(PCM) as socket:
        for bad in ("{", "[]", b"binary", '{"type": "nope"}', '{"type": "input.text", "text": 1}'):
            socket.raw.send(bad)
            assert socket.receive().keys() == {"type", "message"}
        socket.send("session.config", voice="nobody")
        assert "nobody" in socket.receive()["message"]
        socket.send("input.text", text="red " * 50_001)
        assert "too long" in socket.receive()["message"]
        assert "10 s" in socket.say("[pause:11s]")[0]["message"]
        assert socket.say("") == [
            {"type": "session.done", "utterance_index": 1, "total_sentences": 0}
        ]
        socket.send("input.text", text="Tig")
        socket.send("session.config")
        assert "input.done" in socket.receive()["message"]
        assert heard(socket.say("er.")).words == ["tiger"]


def test_what_a_lexicon_adds_counts_as_held_text(api):
    with api.socket({"split_granularity": "none", "lexicon": {"a": "red " * 49 + "red"}}) as socket:
        for _ in range(40):
            socket.send("input.text", text="a " * 50)
            socket.send("input.cancel", context_id="another")
            if (answer := socket.receive())["type"] == "error":
                break
        assert "too long" in answer.get("message", "")


def test_held_text_is_bounded(api):
    with api.socket({"split_granularity": "none"}) as socket:
        for _ in range(3):
            socket.send("input.text", text="red " * 20_000)
        assert "too long" in socket.receive()["message"]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"type": "input.text", "text": "Red."}, "session.config"),
        ({"type": "session.config", "speed": 9}, "speed"),
        ({"type": "session.config", "model": "whisper-1"}, "whisper-1"),
        ({"type": "session.config", "clone_mode": "both"}, "needs a clip"),
    ],
)
def test_an_error_before_a_valid_config_ends_the_session(api, message, reason):
    with api.socket() as socket:
        socket.send(**message)
        assert reason in socket.receive()["message"]
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.receive()


def test_waiting_utterances_are_bounded(api):
    with api.held_engine(), api.socket({}) as socket:
        socket.send("input.text", text=prose(100)[0])
        for _ in range(257):
            socket.send("input.done")
        assert "256 utterances" in socket.until("error")[-1]["message"]


def test_a_message_has_a_size_limit(api):
    with api.socket({}) as socket, pytest.raises(ConnectionClosed, match="1009"):
        socket.send("input.text", text="x" * (16 << 20))
        socket.receive()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_labelled_mp3_sentences_can_be_joined(api, is_streamed):
    with api.socket({"response_format": "mp3", "stream_audio": is_streamed}) as session:
        frames = frames_of(session.say("Yellow monkey.[pause:0s]Purple tiger."))
    joined = b"".join(frames)
    assert joined.count(DIGITAL_SOURCE_TYPE.encode()) == 2
    assert all(b"\xff\xfb" in frame for frame in frames), "a tag came with no audio"
    assert len(decode(joined, "mp3")[0]) / 48_000 == pytest.approx(2.56, abs=0.1)
