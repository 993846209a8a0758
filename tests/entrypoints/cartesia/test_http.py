"""/cartesia/tts/bytes, /cartesia/tts/sse and /cartesia/voices."""

import base64
import io

import av
import pytest
import soundfile

from tests.entrypoints.api import (
    VOICES,
    assert_same,
    decode,
    from_pcm,
    read_events,
    refusal,
    wav_of,
)
from tests.support.tiny import hear

SUBTYPES = {"pcm_s16le": "PCM_16", "pcm_f32le": "FLOAT", "pcm_mulaw": "ULAW", "pcm_alaw": "ALAW"}


def say(api, route, output_format, **fields):
    body = {"transcript": "Purple tiger.", "voice": "default", "seed": 0, "language": None}
    body |= {"output_format": {"sample_rate": 16_000} | output_format, "a_later_field": "calm"}
    return api.post(f"/cartesia/tts/{route}", json=body | fields)


@pytest.mark.parametrize("encoding", SUBTYPES)
def test_each_encoding_raw_and_in_a_wav(api, encoding):
    raw, wav = (say(api, "bytes", {"container": c, "encoding": encoding}) for c in ("raw", "wav"))
    layout = {"format": "RAW", "subtype": SUBTYPES[encoding], "channels": 1, "samplerate": 16_000}
    assert hear(*soundfile.read(io.BytesIO(raw.content), **layout)).text == "purple tiger"
    assert soundfile.info(io.BytesIO(wav.content)).subtype == SUBTYPES[encoding]
    assert hear(*soundfile.read(io.BytesIO(wav.content))).text == "purple tiger"


def test_mp3_at_a_named_speed(api):
    mp3 = {"container": "mp3", "sample_rate": 44_100, "bit_rate": 128_000}
    samples, rate = decode(say(api, "bytes", mp3, speed="fast").content, "mp3")
    assert len(samples) / rate == pytest.approx(1.28 / 1.2, abs=0.06)


def test_volume_and_bit_rate(api):
    usual = from_pcm(say(api, "bytes", {}).content)
    config = {"volume": 0.5, "emotion": "sad"}
    assert_same(from_pcm(say(api, "bytes", {}, generation_config=config).content), usual / 2)
    mp3 = say(api, "bytes", {"container": "mp3", "bit_rate": 96_000}).content
    with av.open(io.BytesIO(mp3)) as file:
        assert file.streams.audio[0].bit_rate == 96_000


@pytest.mark.parametrize(("pace", "speed"), [("fastest", 1.4), (-0.5, 0.85)])
def test_older_clients_speed(api, pace, speed):
    voice = {"id": "default", "__experimental_controls": {"speed": pace, "emotion": ["anger"]}}
    samples = from_pcm(say(api, "bytes", {}, voice=voice).content)
    assert len(samples) / 16_000 == pytest.approx(1.28 / speed, abs=0.01)


def test_normalization(api):
    def said(normalization):
        return say(api, "bytes", {}, transcript="Red 2.", normalization=normalization).content

    assert hear(from_pcm(said("auto")), 16_000).text == "red two"
    assert said("off") == said("en-IN") != said("auto")


@pytest.mark.parametrize(
    ("output_format", "fields", "param"),
    [
        ({"container": "mp3", "bit_rate": 192_000}, {}, "output_format.bit_rate"),
        ({"container": "wav", "bit_rate": 64_000}, {}, "output_format.bit_rate"),
        ({}, {"generation_config": {"volume": 5}}, "generation_config.volume"),
        ({}, {"pronunciation_dict_id": "mine"}, "pronunciation_dict_id"),
        ({}, {"add_phoneme_timestamps": True}, "add_phoneme_timestamps"),
        ({}, {"add_timestamps": True}, "add_timestamps"),
        ({}, {"save": True}, "save"),
    ],
)
def test_what_cannot_be_done_is_refused(api, output_format, fields, param):
    assert refusal(say(api, "bytes", output_format, **fields))["param"] == param


def test_a_misspelt_lora_does_not_speak_as_the_base_model(api):
    assert refusal(say(api, "bytes", {}, model_id="anne"), 404)["param"] == "model_id"
    assert all(say(api, "bytes", {}, model_id=name).is_success for name in ("tiny", "sonic-9"))


def test_events(api):
    events = read_events(say(api, "sse", {}, add_timestamps=True, context_id="c").text)
    audio = b"".join(base64.b64decode(event["data"]) for event in events if "data" in event)
    assert hear(from_pcm(audio), 16_000).text == "purple tiger"
    (times,) = (event for event in events if event["type"] == "timestamps")
    assert (times["word_timestamps"]["words"], times["estimated"]) == (["Purple", "tiger."], True)
    assert events[-1] == {"type": "done", "context_id": "c", "status_code": 200, "done": True}
    assert refusal(say(api, "sse", {"container": "wav"}))["param"] == "output_format.container"
    assert "empty" in refusal(say(api, "sse", {}, transcript=""))["message"]


def test_a_clone_is_a_voice_like_any_other_and_replaces_none(api, high):
    def clone():
        form, clip = {"name": "a/b", "language": "en"}, {"clip": ("c.wav", wav_of(high))}
        return api.post("/cartesia/voices/clone", data=form, files=clip)

    voice = clone().json()
    try:
        assert api.hear("Tiger.", voice=voice["id"]).voices == ["high"]
        assert voice.items() > api.get("/cartesia/voices/A%2Fb").json().items()
        assert refusal(clone(), 409)["param"] == "name"
        own = api.get("/cartesia/voices", params={"is_owner": True, "q": "A/"}).json()
        assert ([each["id"] for each in own["data"]], own["has_more"]) == (["a/b"], False)
    finally:
        api.delete(f"{VOICES}/a%2Fb")
    refusal(api.get("/cartesia/voices/a%2Fb"), 404)


def test_an_error_names_cartesias_field(api):
    def clone(**fields):
        form, clip = {"name": "a"} | fields, {"clip": ("c.wav", b"junk")}
        return refusal(api.post("/cartesia/voices/clone", data=form, files=clip))["param"]

    assert clone() == clone(language="en", unknown="") == "clip"
    assert clone(transcipt="Red.") == "transcipt"
    assert clone(description="a" * 5000) == "description"
    assert clone(transcript="a" * 5000) == "transcript"


def test_the_next_page_goes_on_in_the_same_direction(api):
    def page(**query):
        reply = api.get("/cartesia/voices", params={"limit": 2, "is_owner": False} | query).json()
        return [voice["id"] for voice in reply["data"]], reply["next_page"]

    assert refusal(api.get("/cartesia/voices?gender=feminine"))["param"] == "gender"
    assert page(starting_after="alloy") == (["ash", "ballad"], "ballad")
    assert page(ending_before="cedar") == (["ash", "ballad"], "ash")
