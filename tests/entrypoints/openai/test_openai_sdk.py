import subprocess
import sys
from pathlib import Path

import openai
import pytest
import soundfile

from tests.entrypoints.api import KEY, assert_same, data_url, decode, from_pcm, wav_of
from tests.support.tiny import hear
from vllm_voxtalker.audio.formats import DIGITAL_SOURCE_TYPE

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def speech(api, low):
    api.upload("coral", wav_of(low))
    with openai.OpenAI(base_url=f"{api.server.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client.audio.speech
    api.delete("/v1/audio/voices/coral")


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_each_format_whole_and_streamed(speech, format):
    request = {"model": "gpt-4o-mini-tts", "voice": "coral", "input": "Red ocean."}
    request |= {"response_format": format, "extra_body": {"seed": 5}}
    whole = speech.create(**request).content
    with speech.with_streaming_response.create(**request, stream_format="audio") as response:
        streamed = b"".join(response.iter_bytes())

    def read(data):
        return (from_pcm(data), 24_000) if format == "pcm" else decode(data, format)

    assert hear(*read(whole)) == (["red", "ocean"], ["low", "low"])
    assert_same(read(streamed)[0], read(whole)[0])
    for data in (whole, streamed):
        assert (DIGITAL_SOURCE_TYPE.encode() in data) == (format in ("mp3", "opus", "flac"))


def test_extensions_and_errors(speech, high):
    clip = {"ref_audio": data_url(wav_of(high)), "seed": 0}
    reply = speech.create(model="tts-1", voice="coral", input="Tiger.", extra_body=clip)
    assert hear(*decode(reply.content, "mp3")) == (["tiger"], ["high"])
    with pytest.raises(openai.BadRequestError, match="nothing to say"):
        speech.create(model="tts-1", voice="coral", input=" ")


def test_every_field_of_a_designed_and_of_a_deleted_voice_is_set(api):
    with openai.OpenAI(base_url=f"{api.server.url}/v1", api_key=KEY) as client:
        fields = {"name": "Sailor", "type": "prompt", "prompt": "low voice"}
        made = client.audio.voices.create(**fields, script_hint="Red blue.", extra_body={"seed": 1})
        deleted = client.audio.voices.delete(made.id)
    for reply in (made, deleted):
        type(reply).model_validate(reply.to_dict())
    assert (made.prompt, deleted.id, deleted.deleted) == ("low voice", "Sailor", True)


@pytest.mark.parametrize("example", ["openai_sdk.py", "live_text.py"])
def test_examples(api, tmp_path, example):
    out = tmp_path / "out.wav"
    arguments = ["(high voice)Red tiger.", out, "--url", f"{api.server.url}/v1", "--api-key", KEY]
    subprocess.run([sys.executable, EXAMPLES / example, *arguments, "--seed=0"], check=True)
    assert hear(*soundfile.read(out)) == (["red", "tiger"], ["high", "high"])
