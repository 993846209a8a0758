"""Clips as people record them, on a server with a listener."""

import asyncio
import io
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.audio.clips import rms
from tests.entrypoints.api import VOICES, assert_same, data_url, refusal, wav_of
from tests.support.tiny import RATE, hear
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.serving.clips.transcript import settle_transcript

SAID = "Yellow monkey, purple tiger."


@pytest.fixture(scope="module")
def speech(api):
    return api.samples(f"(low voice){SAID}")


@pytest.fixture
def store(api):
    """Gives the reply, its warnings' codes, and the samples that were stored."""

    def store(samples, **fields):
        voice = api.upload("upload", wav_of(samples), **fields).raise_for_status().json()
        stored, rate = soundfile.read(io.BytesIO(api.get(f"{VOICES}/upload/audio").content))
        assert (rate, voice["duration"]) == (RATE, pytest.approx(len(stored) / RATE, abs=1e-3))
        return voice, [warning["code"] for warning in voice["warnings"]], stored

    yield store
    api.delete(f"{VOICES}/upload")


def noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def test_a_good_clip_stays_the_same_and_gets_its_transcript(store, speech):
    voice, codes, stored = store(speech)
    assert_same(stored, speech)
    assert (codes, voice["id"]) == ([], "upload")
    assert "purple tiger" in voice["ref_text"].lower()


def test_a_transcript_in_doubt_is_continued_only_when_that_is_asked_for(api, store, speech):
    def say(**fields):
        return api.samples("Red lion.", **{"voice": "upload"} | fields)

    voice, _, stored = store(speech)
    clip = {"ref_audio": data_url(wav_of(stored))}
    cloned = say(**clip)
    assert voice["ref_text_guessed"] is True
    assert voice["voice"] in api.get(VOICES).json()["uploaded_voices"]
    assert_same(say(), cloned)
    assert_same(api.samples('<voice name="upload">Red lion.</voice>'), cloned)
    assert_same(say(clone_mode="continuation"), say(**clip, ref_text=voice["ref_text"]))
    continued = say(**clip, ref_text=SAID)
    assert_same(say(ref_text=SAID), continued)

    assert "ref_text_guessed" not in store(speech, ref_text=SAID)[0]
    assert_same(say(), continued)
    assert store(speech, ref_text="The ferry leaves at noon.")[1] == ["transcript_mismatch"]
    assert_same(say(), cloned)


def test_a_few_quiet_seconds_in_two_minutes_make_a_good_voice(api, store, speech):
    recording = noise(120, 1e-4)
    recording[70 * RATE :][: len(speech)] += speech / 30
    voice, codes, stored = store(recording, ref_text=SAID)
    assert (codes, voice["ref_text"]) == ([], SAID)
    assert voice["duration"] < 3.2 and 0.5 < rms(stored) / rms(speech) < 2
    assert api.hear("Red lion.", voice="upload") == (["red", "lion"], ["low", "low"])
    unprepared = api.upload("upload", wav_of(recording), prepare="false")
    assert "60" in refusal(unprepared)["message"]


def test_a_clip_that_is_not_prepared_is_kept_whole(store, speech):
    padded = np.pad(speech / 8, 3 * RATE)
    assert_same(store(padded, prepare="false", ref_text=SAID)[2], padded)


@pytest.mark.slow
def test_a_long_recording_is_cut_at_a_pause_with_its_transcript(api, store):
    sentences = [SAID, "Green forest, orange river.", "Black computer, white chicken."]
    sentences += ["Seven lemon, eight apple.", "Hello world, blue lion.", "Nine rabbit, red ocean."]
    sentences += ["Happy summer, silver winter."]
    said = [api.samples(f"(low voice){sentence}") for sentence in sentences]
    gap = np.zeros(round(1.3 * RATE), np.float32)
    recording = np.concatenate([part for each in said for part in (each, gap)])
    voice, codes, _ = store(recording, ref_text=" ".join(sentences))
    kept = [index for index, sentence in enumerate(sentences) if sentence in voice["ref_text"]]
    assert codes == ["too_long"] and voice["ref_text"] == " ".join(sentences[at] for at in kept)
    seconds = sum(len(said[at]) + len(gap) for at in kept) / RATE - 1.3
    assert 8 < voice["duration"] <= 15 and voice["duration"] == pytest.approx(seconds, abs=0.8)


def test_what_would_spoil_a_clone_is_named(store, speech):
    assert store(np.clip(speech * 8, -1, 1), ref_text=SAID)[1] == ["clipping"]
    noisy = speech + noise(len(speech) / RATE, rms(speech) / 5)
    assert store(noisy, ref_text=SAID)[1] == ["noise"]
    voice, codes, stored = store(speech, ref_text="The ferry leaves at noon.")
    assert (codes, voice["ref_text"]) == (["transcript_mismatch"], "The ferry leaves at noon.")
    assert hear(stored).text == "yellow monkey purple tiger"


@pytest.mark.parametrize(("gains", "offset"), [([1, -1], 0), ([1], 0.3)])
def test_opposite_phase_or_a_dc_offset_changes_no_voice(api, store, speech, gains, offset):
    recording = np.outer(speech, gains) + offset
    _, codes, stored = store(recording, ref_text=SAID)
    assert codes == []
    np.testing.assert_allclose(stored, speech, atol=2e-3)
    inline = api.hear("Red lion.", ref_audio=data_url(wav_of(recording)))
    assert inline == (["red", "lion"], ["low", "low"])


def test_a_transcript_that_the_listener_cant_check_is_kept(store, speech):
    voice, codes, _ = store(speech, ref_text="ສະບາຍດີ ທຸກຄົນ")
    assert (codes, voice["ref_text"]) == ([], "ສະບາຍດີ ທຸກຄົນ")


def test_no_transcript_is_invented_for_noise(store):
    voice, codes, _ = store(noise(5, 0.05))
    assert (codes, voice.get("ref_text")) == (["noise"], None)


def test_the_listener_gets_silence_before_a_clips_first_word():
    async def transcribe(audio):
        return "ferry" if audio.samples[: RATE // 4].any() else "The ferry"

    listener = SimpleNamespace(transcribe=transcribe)
    settled = asyncio.run(settle_transcript(None, Audio(noise(1, 0.1), RATE), False, listener))
    assert settled == ("The ferry", (), True)


def test_only_a_stored_voice_has_a_clip_to_give(api):
    for name in ("alloy", "nobody"):
        refusal(api.get(f"{VOICES}/{name}/audio"), 404)
