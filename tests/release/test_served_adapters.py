"""`model` picks a LoRA on every way in, with the model and the front end both split."""

import base64

import pytest

from tests.entrypoints.api import (
    SPEECH,
    VOICES,
    Api,
    data_url,
    frames_of,
    from_pcm,
    refusal,
    wav_of,
)
from tests.support.device import relative_error
from tests.support.lora import adapt
from tests.support.oracle import Oracle
from tests.support.tiny import RATE, TINY

pytestmark = pytest.mark.slow

FIELDS = {"response_format": "pcm", "sample_rate": RATE, "seed": 4}


@pytest.fixture(scope="module")
def api(split_server):
    with Api(split_server) as client:
        yield client


@pytest.fixture(scope="module")
def wanted(adapter_folders):
    oracles = {name: adapt(Oracle(TINY), folder) for name, folder in adapter_folders.items()}
    takes = {name: each.say("red", 4) for name, each in (oracles | {"tts-1": Oracle(TINY)}).items()}
    assert relative_error(takes["ann"].samples, takes["tts-1"].samples) > 0.01
    return {name: take.samples for name, take in takes.items()}


def test_a_request_and_a_socket(api, wanted):
    assert relative_error(api.samples("red", model="ann", seed=4), wanted["ann"]) < 1e-3
    with api.socket(FIELDS | {"model": "bob"}) as socket:
        (frame,) = frames_of(socket.say("red"))
    assert relative_error(from_pcm(frame), wanted["bob"]) < 1e-3


def test_a_batch_mixes_them(api, wanted):
    items = [{"input": "red", "model": name} for name in wanted]
    results = api.post(f"{SPEECH}/batch", json=FIELDS | {"items": items}).json()["results"]
    for result, samples in zip(results, wanted.values(), strict=True):
        assert relative_error(from_pcm(base64.b64decode(result["audio_data"])), samples) < 1e-3


def test_a_voice_speaks_with_its_own_on_every_way_in(api, wanted):
    clip = wav_of(wanted["tts-1"])
    assert api.upload("tied", clip, model="ann", prepare="false").json()["model"] == "ann"
    base, own = (
        api.samples("red", ref_audio=data_url(clip), model=name, seed=4) for name in (None, "ann")
    )
    assert relative_error(base, own) > 0.01
    with api.socket(FIELDS | {"voice": "tied"}) as socket:
        (frame,) = frames_of(socket.say("red"))
    for samples in (
        api.samples("red", voice="tied", model="tts-1", seed=4),
        api.samples('<voice name="tied">red</voice>', model="bob", seed=4),
        from_pcm(frame),
    ):
        assert relative_error(samples, own) < 1e-3

    design = {"name": "tied", "speaker_description": "low voice", "ref_text": "red", "seed": 4}
    api.post(VOICES, data=design | {"model": "bob"}).raise_for_status()
    stored = from_pcm(api.get(f"{VOICES}/tied/audio").content[44:])
    assert relative_error(stored, api.samples("(low voice)red", model="bob", seed=4)) < 1e-3
    assert "model" not in api.upload("tied", clip, model="tts-1").json()
    assert refusal(api.upload("tied", clip, model="cy"), 404)["param"] == "model"
    api.delete(f"{VOICES}/tied")


def test_each_has_a_fingerprint_on_which_the_front_ends_agree(api):
    def ask(model):
        with Api(api.server) as client:
            return client.get("/v1/audio/fingerprint", params={"model": model}).text

    stated = [{ask(model) for _ in range(6)} for model in ("ann", "bob", "tts-1")]
    assert ([len(each) for each in stated], len(set().union(*stated))) == ([1, 1, 1], 3)


def test_they_are_listed_and_no_other_name_is_taken(api):
    assert [model["id"] for model in api.get("/v1/audio/models").json()["models"]] == [
        TINY,
        "ann",
        "bob",
    ]
    assert api.speech("red", model="cy").status_code == 404
