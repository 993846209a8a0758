import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest

from tests.entrypoints.api import VOICES, assert_same, data_url, refusal, wav_of
from tests.support.tiny import PATCH, RATE
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import Voice, VoiceInfo, read_voice, read_voice_info
from vllm_voxtalker.voices.store import VoiceStore

OPENAI = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"


def test_upload_use_list_and_delete(api, low):
    clip = wav_of(np.stack([low, low], axis=1))
    reply = api.upload(" Zoë ", clip, ref_text="Red blue.", speaker_description="Calm").json()
    stored = reply["voice"]
    assert reply["success"] is True
    assert stored == {
        "id": "Zoë",
        "duration": 1.12,
        "warnings": [],
        "name": "Zoë",
        "consent": "given",
        "created_at": stored["created_at"],
        "file_size": len(clip),
        "mime_type": "audio/wav",
        "ref_text": "Red blue.",
        "speaker_description": "Calm",
    }
    listing = api.get(VOICES).json()
    assert stored in listing["uploaded_voices"]
    assert {"id": "Zoë", "name": "Zoë"} in listing["voices"]

    inline = api.samples("Tiger.", seed=1, ref_audio=data_url(clip), ref_text="Red blue.")
    for naming in ({"voice": "ZOË"}, {"voice": {"id": "zoe\u0308"}}, {"speaker": "Zoë"}):
        assert_same(api.samples("Tiger.", seed=1, **naming), inline)
    both = api.usage("Tiger.", voice="Zoë", clone_mode="both", max_new_tokens=1)
    assert both["input_token_details"]["audio_tokens"] == 2 * len(low) // PATCH

    assert api.delete(f"{VOICES}/zoë").json()["success"] is True
    refusal(api.delete(f"{VOICES}/zoë"), 404)
    error = refusal(api.speech("Tiger.", voice="Zoë"))
    assert error["param"] == "voice"
    assert "alloy" in error["message"]


def test_an_upload_overwrites_unless_it_is_broken(api, low, high):
    api.upload("pat", wav_of(low))
    assert api.hear("Tiger.", voice="pat").voices == ["low"]
    api.upload("Pat", wav_of(high), "application/octet-stream")
    assert refusal(api.upload("pat", b"broken"))["param"] == "audio_sample"
    assert api.hear("Tiger.", voice="pat").voices == ["high"]


def test_an_inline_clip_wins_over_a_named_voice_and_its_transcript(api, low, high):
    api.upload("sam", wav_of(low), ref_text="Red blue.")
    clip = {"ref_audio": data_url(wav_of(high)), "seed": 1}
    assert_same(api.samples("Tiger.", voice="sam", **clip), api.samples("Tiger.", **clip))


def test_a_name_is_never_a_path(api, voices_folder, low):
    name = "../../a/b.wav"
    api.upload(name, wav_of(low))
    assert api.hear("Tiger.", voice=name).voices == ["low"]
    assert not list(voices_folder.parent.parent.glob("a/b.wav*"))
    assert api.delete(f"{VOICES}/{quote(name, safe='')}").status_code == 200


def test_design(api):
    fields = {"name": "bird", "speaker_description": "high voice", "ref_text": "Red blue."}
    assert api.post(VOICES, data=fields | {"seed": 0}).json()["voice"]["ref_text"] == "Red blue."
    assert api.hear("Tiger.", voice="bird") == (["tiger"], ["high"])


def test_a_builtin_voice_is_designed_once_and_an_upload_takes_its_place(api, voices_folder, low):
    def say(_=None):
        return api.samples("Tiger.", voice="Onyx", seed=1)

    api.patches_made()
    before = api.metric("request_success_total")
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(say, range(3))
    api.patches_made()
    assert api.metric("request_success_total") - before == 3 + 1  # whatever piece_words is
    names = [read_voice_info(path).name for path in voices_folder.glob("builtin/*.voice")]
    assert any(re.fullmatch(r"onyx@\d+x\d+", name) for name in names)
    for samples in others:
        assert_same(samples, first)
    assert api.usage("Tiger.", voice="onyx")["input_token_details"]["audio_tokens"] > 0

    api.upload("onyx", wav_of(low))
    assert api.hear("Tiger.", voice="onyx").voices == ["low"]
    api.delete(f"{VOICES}/onyx")
    assert_same(say(), first)
    refusal(api.delete(f"{VOICES}/onyx"), 404)


def test_a_builtin_voice_is_the_same_when_it_is_designed_under_load(api, voices_folder):
    def designed():
        api.samples("Tiger.", voice="sage")
        files = voices_folder.glob("builtin/*.voice")
        (path,) = (path for path in files if read_voice_info(path).name.startswith("sage@"))
        samples = read_voice(path).audio.samples
        path.unlink()
        return samples.tobytes()

    idle = designed()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(api.samples, "Red computer, blue elephant. " * 4)
        assert designed() == idle


def test_a_voice_never_speaks_without_its_lora(api, voices_folder, low):
    tied = Voice(VoiceInfo(name="tied", model="gone"), Audio(low, RATE))
    VoiceStore(voices_folder, 1000).save(tied)
    for reply in (
        api.speech("Red.", voice="tied"),
        api.speech('Red. <voice name="tied">Two.</voice>'),
    ):
        assert "the model 'gone', which does not exist" in refusal(reply, 404)["message"]
    api.delete(f"{VOICES}/tied")


def test_speech_has_the_fingerprint_that_is_stated_for_its_voice(api, low):
    def stated():
        return api.get("/v1/audio/fingerprint", params={"voice": "printed"}).json()["fingerprint"]

    seen = []
    for clip, fields in [(low, {}), (low, {}), (-low, {}), (low, {"ref_text": "Red blue."})]:
        api.upload("printed", wav_of(clip), **fields)
        seen.append(stated())
    assert (seen[0] == seen[1], len(set(seen))) == (True, 3)
    item = {"input": "Red.", "voice": "printed", "response_format": "wav"}
    (result,) = api.post("/v1/audio/speech/batch", json={"items": [item]}).json()["results"]
    header = api.post("/v1/audio/speech", json=item).headers["x-fingerprint"]
    assert header == result["fingerprint"] == seen[-1]
    api.delete(f"{VOICES}/printed")


def test_a_builtins_stored_name_is_not_a_way_to_it(api, voices_folder, low):
    def say(voice):
        return api.samples("Tiger.", voice=voice, seed=1)

    first = say("onyx")
    names = (read_voice_info(path).name for path in voices_folder.glob("builtin/*.voice"))
    (stored_as,) = (name for name in names if name.startswith("onyx@"))
    assert "Unknown voice" in refusal(api.speech("Tiger.", voice=stored_as))["message"]
    api.upload(stored_as, wav_of(low), ref_text="Red blue.")
    assert_same(say("onyx"), first)
    inline = api.samples("Tiger.", ref_audio=data_url(wav_of(low)), ref_text="Red blue.", seed=1)
    assert_same(say(stored_as), inline)
    api.delete(f"{VOICES}/{stored_as}")


def test_openais_names_are_13_different_recipes(api):
    assert set(OPENAI.split()) <= {voice["id"] for voice in api.get(VOICES).json()["voices"]}
    assert len({recipe.description for recipe in RECIPES.values()}) == 13


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"name": "default"}, "name"),
        ({"name": " "}, "name"),
        ({"name": "x" * 257}, "name"),
        ({"consent": ""}, "consent"),
        ({"ref_text": "x" * 4097}, "ref_text"),
        ({"seed": "1"}, "seed"),
    ],
)
def test_bad_uploads(api, low, fields, param):
    assert refusal(api.upload(**{"name": "bad", "clip": wav_of(low)} | fields))["param"] == param


def test_a_voice_needs_a_sample_or_a_description(api):
    assert refusal(api.post(VOICES, data={"name": "bad"}))["param"] == "audio_sample"
    broken = {"content-type": "multipart/form-data"}
    assert "boundary" in refusal(api.post(VOICES, content=b"x", headers=broken))["message"]
