"""The fields of POST /v1/audio/speech, and its three ways of answering."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from tests.entrypoints.api import (
    SPEECH,
    assert_same,
    audio_in,
    data_url,
    decode,
    frames_of,
    from_pcm,
    refusal,
    wav_of,
)
from tests.support.tiny import PATCH, TINY, hear, patches_of
from vllm_voxtalker.model.tokenizer import TextTokenizer


@pytest.fixture(scope="module")
def red(api):
    return api.samples("Red.", seed=7)


def test_wav_comes_whole_with_its_length(api, red):
    response = api.speech("Red.", response_format="wav", seed=7)
    samples, rate = decode(response.content, "wav")
    assert hear(samples, rate) == (["red"], ["medium"])
    assert_same(samples, red)
    assert struct.unpack_from("<I", response.content, 40) == (2 * 4 * PATCH,)
    expected = {"content-type": "audio/wav", "x-seed": "7", "x-finish-reason": "stop"}
    expected |= {"x-sample-rate": "48000", "content-length": str(44 + 2 * 4 * PATCH)}
    assert expected.items() <= dict(response.headers).items()


def test_a_streamed_wav_has_no_length(api, red):
    response = api.speech("Red.", response_format="wav", stream_format="audio", seed=7)
    assert response.headers["transfer-encoding"] == "chunked"
    assert response.content[4:8] == response.content[40:44] == b"\xff" * 4
    assert_same(from_pcm(response.content[44:]), red)


def test_audio_arrives_before_the_speech_is_all_made(api):
    text = "Computer computer computer computer computer computer."
    with api.held_engine() as engine:
        with engine.open_stream(text) as response:
            assert engine.run_for(next, response.iter_bytes())
        engine.assert_freed()
        assert 0 < engine.patches() < patches_of(text) / 2


def test_events(api, red):
    response = api.speech("Red.", response_format="pcm", sample_rate=48_000, seed=7, stream=True)
    assert response.headers["content-type"] == "text/event-stream"
    *deltas, done = api.events("Red.", response_format="pcm", sample_rate=48_000, seed=7)
    assert {(e["type"], e["response_format"]) for e in deltas} == {("speech.audio.delta", "pcm")}
    assert_same(from_pcm(audio_in(deltas)), red)
    tokens = len(TextTokenizer(TINY)("Red.")) + 1  # and the one that starts the audio
    assert done == {
        "type": "speech.audio.done",
        "finish_reason": "stop",
        "usage": {
            "input_tokens": tokens,
            "output_tokens": 4,
            "total_tokens": tokens + 4,
            "input_token_details": {"text_tokens": tokens, "audio_tokens": 0},
        },
    }


def test_openai_defaults(api):
    assert api.speech("Red.").headers["content-type"] == "audio/mpeg"
    pcm = api.speech("Red.", response_format="pcm")
    assert (pcm.headers["x-sample-rate"], len(pcm.content)) == ("24000", 4 * PATCH)


@pytest.mark.parametrize("rate", [8_000, 22_050])
def test_the_stated_rate_is_true_and_a_stream_has_no_seams(api, rate):
    fields = {"response_format": "wav", "sample_rate": rate, "seed": 3}
    whole, stated = decode(api.speech("(high voice)Lemon.", **fields).content, "wav")
    streamed = api.speech("(high voice)Lemon.", stream_format="audio", **fields)
    assert stated == int(streamed.headers["x-sample-rate"]) == rate
    assert hear(whole, rate) == (["lemon"], ["high"])
    assert_same(from_pcm(streamed.content[44:]), whole)


@pytest.mark.parametrize(("format", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_telephone_formats(api, tmp_path, format, subtype):
    response = api.speech("Lemon.", response_format=format)
    assert response.headers["x-sample-rate"] == "8000"
    (tmp_path / "call.raw").write_bytes(response.content)
    heard = hear(
        *soundfile.read(tmp_path / "call.raw", samplerate=8000, channels=1, subtype=subtype)
    )
    assert heard.words == ["lemon"]


@pytest.mark.parametrize("speed", [0.5, 2])
def test_speed_keeps_the_pitch_in_a_stream(api, high, speed):
    samples = api.samples("(high voice)Red blue.", seed=1, speed=speed)
    assert len(samples) == pytest.approx(len(high) / speed, rel=0.06)

    def pitch(wave):
        lags = np.fft.irfft(np.abs(np.fft.rfft(wave)) ** 2)
        return 48_000 / (120 + lags[120:400].argmax())

    assert pitch(samples) == pytest.approx(pitch(high), rel=0.08)


def test_the_seed_comes_back_and_repeats_the_speech(api, red):
    first = api.speech("Red.", response_format="pcm", sample_rate=48_000, seed=None)
    again = api.samples("Red.", seed=int(first.headers["x-seed"]))
    assert_same(again, from_pcm(first.content))
    assert np.abs(again - red).max() > 1e-3
    # vLLM itself reads -1 as no seed.
    assert_same(api.samples("Red.", seed=-1), api.samples("Red.", seed=-1))


@pytest.mark.parametrize(
    "control", [{"cfg_value": 3}, {"inference_timesteps": 5}, {"solver": "ab2"}]
)
def test_controls_are_honoured(api, red, control):
    changed = api.samples("Red.", seed=7, **control)
    assert np.abs(changed - red).max() > 1e-3
    assert_same(api.samples("Red.", seed=7, extra_params=control), changed)


def test_max_new_tokens(api):
    response = api.speech("Hello world.", response_format="wav", max_new_tokens=3)
    assert len(response.content) == 44 + 2 * 3 * PATCH
    assert response.headers["x-finish-reason"] == "length"


def test_instructions_become_the_description(api, low):
    assert_same(api.samples("Red blue.", instructions="low voice", seed=1), low)
    assert_same(api.samples("Red blue.", instructions=" (low voice)\n", seed=1), low)


def test_concurrent_requests_keep_their_own_words(api):
    texts = ["tiger", "red blue", "ocean", "coffee table", "lion", "white river", "six", "apple"]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(api.samples, texts))
    assert [hear(samples).text for samples in results] == texts
    assert [len(samples) // PATCH for samples in results] == [patches_of(text) for text in texts]


def test_text_as_people_type_it(api):
    clean = api.samples("Red café blue green.", seed=2)
    typed = "\ufeff Red\u00a0cafe\u0301\tbl\u200bue\r\ngreen.\r\n"
    assert_same(api.samples(typed, seed=2), clean)


def test_chinese_is_split_as_in_training(api):
    assert api.hear("一二").text == "one two"


def test_a_control_token_stays_text(api):
    """With markup, it is left out as a chat template's token."""
    spelled = api.usage("Red <|audio_start|>", max_new_tokens=1, markup=False)["input_tokens"]
    assert spelled > api.usage("Red x", max_new_tokens=1)["input_tokens"] + 2


def test_clone_modes(api, low):
    clip = {"ref_audio": data_url(wav_of(low))}
    patches = len(low) // PATCH

    def clone(**fields):
        events = api.events("Tiger.", response_format="pcm", sample_rate=48_000, **fields)
        assert hear(from_pcm(audio_in(events))) == (["tiger"], ["low"])
        return events[-1]["usage"]["input_token_details"]

    reference = clone(**clip)
    assert reference["audio_tokens"] == patches
    assert clone(**clip, ref_text="") == reference
    assert clone(**clip, ref_text="Red blue.", clone_mode="reference") == reference
    continued = clone(**clip, ref_text="Red blue.")
    assert continued["audio_tokens"] == patches
    assert continued != reference
    assert clone(references=[{"audio_path": clip["ref_audio"], "text": "Red blue."}]) == continued
    assert clone(**clip, ref_text="Red blue.", clone_mode="both")["audio_tokens"] == 2 * patches


def test_a_description_turns_continuation_into_reference(api, low):
    """The tiny model follows a continued clip over a description, and that over a reference."""
    fields = {"ref_audio": data_url(wav_of(low)), "ref_text": "Red blue."}
    assert api.hear("Tiger.", instructions="high voice", **fields).voices == ["high"]
    error = refusal(api.speech("(high voice)Tiger.", clone_mode="both", **fields))
    assert error["param"] == "clone_mode"


@pytest.mark.parametrize(
    "model", ["tiny", "tts-1", "tts-1-hd", "gpt-4o-mini-tts-2025-03-20", "auto", "2026-10-08"]
)
def test_model_names(api, model):
    assert len(api.samples("Red.", model=model, max_new_tokens=1)) == PATCH


def test_other_model_names(api):
    assert refusal(api.speech("Red.", model="whisper-1"), 404)["param"] == "model"
    assert api.get("/v1/audio/models").json() == {"models": [{"id": "tiny"}]}


def test_volume(api, red):
    assert_same(api.samples("Red.", seed=7, volume_multiplier=0.25), red / 4)
    louder = api.samples("Red.", seed=7, volume_multiplier=4)  # in an encoder process
    assert len(louder) == len(red) and abs(red).max() < abs(louder).max() < 0.99
    with api.socket({"seed": 7, "response_format": "pcm", "volume_multiplier": 0}) as session:
        assert not from_pcm(frames_of(session.say("Red."))[0]).any()


def test_other_servers_names_for_what_we_do(api, low):
    assert api.hear("Red 2.", normalization_options={"normalize": True}).text == "red two"
    clip = {"ref_audio": data_url(wav_of(low)), "ref_text": "Red blue."}
    alone = api.usage("Tiger.", **clip, x_vector_only_mode=True)
    assert alone == api.usage("Tiger.", **clip, clone_mode="reference")
    assert alone != api.usage("Tiger.", **clip)


def test_fields_for_other_models_are_tolerated(api, red):
    fields = {"language": "English", "task_type": "Base", "x_vector_only_mode": False}
    fields |= {"initial_codec_chunk_frames": 2, "non_streaming_mode": True}
    fields |= {"word_timestamps": False, "speaker_embedding": None, "voice": "Default"}
    assert_same(api.samples("Red.", seed=7, **fields), red)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": " \n"}, "input"),
        ({"input": "... 🙂 \u200b", "markup": False}, "input"),
        ({"input": ["Red."]}, "input"),
        ({"input": "red " * 50_001}, "input"),
        ({"speaker_embedding": [0.1]}, "speaker_embedding"),
        ({"return_download_link": True}, "return_download_link"),
        ({"volume_multiplier": 4.1}, "volume_multiplier"),
        ({"volume_multiplier": "2"}, "volume_multiplier"),
        ({"x_vector_only_mode": True, "voice": "a", "clone_mode": "both"}, "x_vector_only_mode"),
        ({"word_timestamps": True}, "word_timestamps"),
        ({"sped": 0.5}, "sped"),
        ({"extra_params": {"top_k": 5}}, "extra_params.top_k"),
        ({"extra_params": {"cfg_value": 1}, "cfg_value": 3}, "extra_params"),
        ({"seed": 2**63}, "seed"),
        ({"seed": 2**70}, "seed"),
        ({"seed": 1.5}, "seed"),
        ({"seed": True}, "seed"),
        ({"cfg_value": "2"}, "cfg_value"),
        ({"cfg_value": 11}, "cfg_value"),
        ({"solver": "heun"}, "solver"),
        ({"inference_timesteps": 1}, "inference_timesteps"),
        ({"inference_timesteps": 51}, "inference_timesteps"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"speed": 4.1}, "speed"),
        ({"response_format": "ogg"}, "response_format"),
        ({"sample_rate": 96_000}, "sample_rate"),
        ({"response_format": "opus", "sample_rate": 44_100}, "sample_rate"),
        ({"voice": 3}, "voice"),
        ({"ref_text": "Red."}, "ref_text"),
        ({"clone_mode": "both", "stream": True}, "clone_mode"),
        ({"references": [{"audio_path": "a"}] * 2}, "references"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_fields_are_named(api, fields, param):
    assert refusal(api.post(SPEECH, json={"input": "Red."} | fields))["param"] == param


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b"\xff\xfe", b'{"input": "a", "speed": NaN}', b'{"input": "a\\ud800"}'],
)
def test_bad_json(api, body):
    response = api.post(SPEECH, content=body, headers={"content-type": "application/json"})
    assert "JSON" in refusal(response)["message"]


def test_json_from_a_windows_file(api):
    body = '{"input": "Red.", "seed": 0,\r\n"response_format": "pcm"}'.encode("utf-8-sig")
    response = api.post(SPEECH, content=body, headers={"content-type": "application/json"})
    assert hear(from_pcm(response.content), 24_000).words == ["red"]


def test_other_servers_harmless_fields_pass_and_a_misspelling_of_ours_does_not(api):
    extras = {"backend": "", "lang_code": "a", "normalization_options": {"normalize": True}}
    extras |= {"exaggeration": 0.5, "cfg_weight": 0.5, "temperature": 0.8, "download_format": "aac"}
    assert api.hear("Red.", **extras).text == "red"
    assert refusal(api.speech("Red.", **extras, word_timestamp=True))["param"] == "word_timestamp"
