import base64

from tests.entrypoints.api import SPEECH, assert_same, data_url, decode, from_pcm, refusal, wav_of
from tests.support.tiny import hear

BATCH = f"{SPEECH}/batch"


def test_items_override_defaults_and_fail_alone(api, low, high):
    api.upload("batch", wav_of(high))
    items = [
        {"input": "Tiger."},
        {"input": " "},
        {"input": "Lemon.", "voice": "batch", "response_format": "flac"},
        {"input": "Ocean.", "voice": "nobody"},
        {"input": "Apple.", "response_format": "pcm", "max_new_tokens": 2},
    ]
    defaults = {"response_format": "wav", "ref_audio": data_url(wav_of(low)), "seed": 9}
    reply = api.post(BATCH, json={"items": items, **defaults}).json()

    results = reply.pop("results")
    assert reply == {"id": reply["id"], "total": 5, "succeeded": 3, "failed": 2}
    assert [result["index"] for result in results] == [0, 1, 2, 3, 4]
    assert [result["status"] for result in results] == ["success", "error"] * 2 + ["success"]
    assert "nothing to say" in results[1]["error"]
    assert "nobody" in results[3]["error"]
    wav, flac, pcm = (base64.b64decode(result["audio_data"]) for result in results[::2])
    assert [r["media_type"] for r in results[::2]] == ["audio/wav", "audio/flac", "audio/pcm"]
    assert_same(
        decode(wav, "wav")[0], api.samples("Tiger.", **defaults | {"response_format": "pcm"})
    )
    assert hear(*decode(flac, "flac")) == (["lemon"], ["high"])
    assert len(from_pcm(pcm)) == 2 * 3840
    assert (results[4]["finish_reason"], results[4]["usage"]["output_tokens"]) == ("length", 2)


def test_audio_longer_than_one_block(api):
    item = {"input": "Computer computer computer.", "response_format": "wav", "speed": 0.25}
    (result,) = api.post(BATCH, json={"items": [item], "seed": 0}).json()["results"]
    data = base64.b64decode(result["audio_data"], validate=True)
    assert len(data) == 44 + int.from_bytes(data[40:44], "little") > 768 << 10


def test_limits(api):
    item = {"input": "Red."}
    for items in ([], [item] * 65, [{"input": "red " * 30_000}] * 2):
        assert refusal(api.post(BATCH, json={"items": items}))["param"] == "items"
    assert refusal(api.post(BATCH, json={"items": [item, {}]}))["param"] == "items.1.input"
    assert refusal(api.post(BATCH, json={"items": [item], "stream": True}))["param"] == "stream"


def test_an_items_voice_is_free_of_the_default_clips_mode(api, low):
    cloning = {"ref_audio": data_url(wav_of(low)), "ref_text": "Red blue.", "clone_mode": "both"}
    items = [{"input": "Red.", "voice": "default", "max_new_tokens": 1}]
    assert api.post(BATCH, json=cloning | {"items": items}).json()["succeeded"] == 1


def test_a_default_transcript_is_not_lent_to_an_items_own_voice(api, low):
    api.upload("untranscribed", wav_of(low))
    items = [{"voice": "untranscribed"}, {"ref_audio": data_url(wav_of(low))}, {"voice": "default"}]
    body = {"items": [{"input": "Red.", **item} for item in items], "max_new_tokens": 1}

    def usages(**defaults):
        results = api.post(BATCH, json=body | defaults).json()["results"]
        return [result.get("usage", result.get("error")) for result in results]

    assert usages(ref_text="Tiger lemon ocean.") == usages()
    assert usages(voice="untranscribed", ref_text="Red blue.", clone_mode="both") == usages()
