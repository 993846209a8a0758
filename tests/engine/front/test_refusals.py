"""Bad input stops in the front end, with its cause named, and the engine goes on."""

import asyncio

import numpy as np
import pytest
from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import RepetitionDetectionParams, StructuredOutputsParams

from vllm_voxtalker import InvalidRequestError, audio_of, make_params

SOUND = np.sin(np.arange(16_000, dtype=np.float32)), 16_000


def with_clips(*clips, **options):
    audio = {"audio": list(clips)}
    return {"prompt": "red", "multi_modal_data": audio, "mm_processor_kwargs": options}


@pytest.fixture(autouse=True)
def engine_is_unharmed(llm):
    yield
    assert not llm.llm_engine.has_unfinished_requests()
    assert len(audio_of(llm.generate("red", make_params(max_new_tokens=1))[0]).samples)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1.5}, "seed"),
        ({"seed": np.int64(3)}, "seed"),
        ({"seed": 2**70}, "seed"),
        ({"n": np.int64(2)}, "n must"),
        ({"max_tokens": np.int64(3)}, "max_tokens"),
        ({"max_tokens": 2.5}, "max_tokens"),
        ({"min_tokens": 1.5}, "min_tokens"),
        ({"ignore_eos": "yes"}, "ignore_eos"),
        ({"stream_interval": 1.5}, "stream_interval"),
        ({"skip_special_tokens": None}, "skip_special_tokens"),
        ({"top_k": 0.0}, "top_k"),
        ({"temperature": np.float32(1)}, "temperature"),
        ({"temperature": 0.7}, "temperature"),
        ({"logprobs": 1}, "logprobs"),
        ({"prompt_logprobs": 0}, "prompt_logprobs"),
        ({"stop": ["."]}, "stop"),
        ({"repetition_detection": RepetitionDetectionParams(3, 1, 3)}, "repetition_detection"),
        ({"structured_outputs": StructuredOutputsParams(regex="a")}, "structured_outputs"),
        ({"extra_args": {"cfg_value": float("nan")}}, "cfg_value"),
        ({"extra_args": {"cfg_value": "2"}}, "cfg_value"),
        ({"extra_args": {"inference_timesteps": 1}}, "inference_timesteps"),
        ({"extra_args": {"inference_timesteps": 10.0}}, "inference_timesteps"),
        ({"extra_args": {"max_new_tokens": 0}}, "max_new_tokens"),
        ({"extra_args": {"steps": 10}}, "steps"),
        ({"extra_args": {"solver": "heun"}}, "solver"),
        ({"extra_args": ["cfg_value"]}, "extra_args"),
    ],
    ids=str,
)
def test_bad_parameters(llm, options, cause):
    with pytest.raises(VLLMValidationError, match=cause):
        llm.generate("red", SamplingParams(**options))


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (" \n", "empty"),
        ("red " * 200, "don't fit"),
        ("red \ud800", "surrogate"),
        ({"prompt_token_ids": [2**24 + 5]}, "token ids from 0"),
        ({"prompt_token_ids": [-1]}, "token ids from 0"),
        ({"prompt": "red", "ref_audio": SOUND}, "key 'ref_audio'"),
        ({"prompt": "red", "cache_salt": 3}, "cache_salt"),
        ({"prompt": "red", "multi_modal_data": {"image": [0]}}, "audio clips"),
        (with_clips(SOUND[0]), "pair"),
        (with_clips((SOUND[0] * np.nan, 16_000)), "not finite"),
        (with_clips((SOUND[0][:100], 16_000)), "too short"),
        (with_clips((np.stack([SOUND[0]] * 2), 16_000)), "mono"),
        (with_clips((SOUND[0].astype(np.int16), 16_000)), "floats"),
        (with_clips(SOUND, SOUND, SOUND, ref_text="red"), "Give one clip"),
        (with_clips(SOUND, clone_mode="continuation"), "transcript"),
        (with_clips(SOUND, clone_mode="exact"), "clone_mode"),
        (with_clips(SOUND, transcript="red"), "not 'transcript'"),
        (with_clips(ref_text="red"), "needs a clip"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_bad_prompts(llm, prompt, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        llm.generate(["blue", prompt])


def test_chat_is_refused(llm):
    with pytest.raises(InvalidRequestError, match="can't chat"):
        llm.chat([{"role": "user", "content": "red"}])


def test_patch_ids_are_never_detokenised(llm):
    llm.llm_engine.add_request("plain", "red", SamplingParams(detokenize=True))
    (request,) = llm.llm_engine.output_processor.request_states.values()
    llm.llm_engine.abort_request(["plain"])
    assert type(request.detokenizer).__name__ == "IncrementalDetokenizer"  # the one that is idle


def test_a_rendered_prompt_does_not_lose_its_clip_in_silence(llm):
    (rendered,) = llm.renderer.render_cmpl([with_clips(SOUND)])
    with pytest.raises(InvalidRequestError, match="make_prompt"):
        llm.generate(rendered)


def test_engine_input_that_skipped_the_renderer_is_refused(llm):
    (rendered,) = llm.renderer.render_cmpl([with_clips(SOUND)])
    forged = rendered | {
        "prompt_token_ids": [*rendered["prompt_token_ids"]],
        "mm_kwargs": {"audio": [None]},
    }
    with pytest.raises(VLLMValidationError, match="its renderer"):
        llm.llm_engine.add_request("forged", forged, SamplingParams())


def test_vllms_text_routes_are_refused_even_without_our_routes(llm):
    as_a_route_asks = [{"prompt": "red"}], llm.renderer.default_cmpl_tok_params
    with pytest.raises(InvalidRequestError, match="POST /v1/audio/speech"):
        asyncio.run(llm.renderer.render_cmpl_async(*as_a_route_asks))
