"""Where speech ends, however the request arrives."""

import msgspec
import pytest
from vllm import SamplingParams

from tests.support import tiny
from vllm_voxtalker import audio_of, make_params, make_prompt

LONG = "one two three four five six"  # 22 patches


def ending(output):
    return len(audio_of(output).samples) / tiny.PATCH, output.outputs[0].finish_reason


@pytest.mark.parametrize("params", [None, SamplingParams(seed=1)], ids=["none", "seed"])
def test_vllms_default_of_16_tokens_does_not_cut_the_text(llm, params):
    (output,) = llm.generate(LONG, params)
    assert tiny.hear(audio_of(output).samples).text == LONG
    assert ending(output) == (tiny.patches_of(LONG), "stop")


def test_a_length_cap_holds_and_shows(llm):
    caps = [make_params(max_new_tokens=16), SamplingParams(max_tokens=3)]
    assert list(map(ending, llm.generate([LONG] * 2, caps))) == [(16, "length"), (3, "length")]


def test_the_stop_head_is_ignored_until_the_fourth_patch(llm):
    params = [SamplingParams(), SamplingParams(min_tokens=6)]
    assert list(map(ending, llm.generate(["red"] * 2, params))) == [(4, "stop"), (6, "stop")]


def test_a_take_that_never_stops_is_capped_by_its_text_alone(llm, clips):
    prompts = [
        "red",
        make_prompt("red", ref_audio=clips["low"]),
        make_prompt("red", ref_audio=clips["low"], ref_text="blue yellow purple forest monkey"),
        {"prompt_token_ids": [400, 401]},
    ]
    outputs = llm.generate(prompts, SamplingParams(ignore_eos=True, max_tokens=1000))
    assert list(map(ending, outputs)) == [(6 * tokens + 10, "length") for tokens in (1, 1, 1, 2)]


def test_without_a_seed_each_take_is_new(llm):
    first, second = llm.generate(["red"] * 2, make_params(max_new_tokens=1))
    assert (audio_of(first).samples != audio_of(second).samples).any()


def test_even_one_patch_is_the_callers_to_change(llm):
    (output,) = llm.generate("red", make_params(max_new_tokens=1))
    assert audio_of(output).samples.flags.writeable


def test_a_minimum_above_the_cap_leaves_parameters_that_a_worker_process_accepts(llm, core):
    llm.llm_engine.add_request("a", "red", SamplingParams(min_tokens=40, max_tokens=100))
    (request,) = core.scheduler.requests.values()
    llm.llm_engine.abort_request(["a"])
    received = msgspec.msgpack.decode(msgspec.msgpack.encode(request.sampling_params))
    assert received["min_tokens"] <= received.get("max_tokens", 16) == 16
