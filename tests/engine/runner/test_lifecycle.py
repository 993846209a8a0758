"""Each thing that can happen to a request, on its own. In fp32, none may change its speech."""

import logging
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from vllm.v1.core.sched.output import NewRequestData

from tests.engine.conftest import SLOTS
from tests.engine.driver import Driver, alone, assert_same
from tests.support import tiny
from vllm_voxtalker import SynthesisError, audio_of, make_params, make_prompt

SAID = "blue yellow purple forest monkey"
TEXT = "apple island lemon coffee summer music river winter table paper"


@pytest.fixture
def driver(llm, state):
    driver = Driver(llm)
    yield driver
    driver.drain()
    assert len(state.requests) == 0


@pytest.fixture
def preemptions(core, monkeypatch):
    victims, preempt = [], core.scheduler._preempt_request

    def record(request, *args, **kwargs):
        victims.append(request.request_id)
        return preempt(request, *args, **kwargs)

    monkeypatch.setattr(core.scheduler, "_preempt_request", record)
    return victims


def test_async_scheduling_chunked_prefill_and_prefix_caching_are_on(llm):
    config = llm.llm_engine.vllm_config
    assert config.scheduler_config.async_scheduling
    assert config.scheduler_config.enable_chunked_prefill
    assert config.cache_config.enable_prefix_caching


def test_a_newcomer_joins_running_requests_at_once(llm, driver):
    first, second = make_params(seed=1), make_params(seed=2)
    wanted = alone(llm, "red blue green", first), alone(llm, "hello", second)
    driver.add("a", {"prompt": "red blue green"}, first)
    driver.step(3)
    driver.add("b", {"prompt": "hello"}, second)
    driver.step(2)  # one step is already in flight
    assert driver.chunks["b", 0]
    driver.drain()
    assert_same(driver.take("a"), wanted[0])
    assert_same(driver.take("b"), wanted[1])


@pytest.mark.parametrize("chunk", [1, 7, 21, 24])
def test_any_split_of_a_prompt_gives_the_same_speech(llm, core, clips, monkeypatch, chunk):
    prompt = make_prompt("red", ref_audio=clips["low"], ref_text=SAID, clone_mode="both")
    params = make_params(seed=1, max_new_tokens=2)
    wanted = alone(llm, prompt, params)
    assert len(llm.renderer.render_cmpl([prompt])[0]["prompt_token_ids"]) % 24 == 1  # a tail of one
    monkeypatch.setattr(core.scheduler, "max_num_scheduled_tokens", chunk)
    assert_same(alone(llm, prompt, params), wanted)


def test_the_prefix_cache_shares_a_voice_and_tells_voices_apart(llm, clips):
    params = make_params(seed=1, max_new_tokens=3)
    same_id = {"multi_modal_uuids": {"audio": ["voice"]}}
    low, high = (make_prompt("red blue", ref_audio=clips[v]) | same_id for v in ("low", "high"))
    wanted_high, wanted_low = alone(llm, high, params), alone(llm, low, params)
    for prompt, wanted, cached in ((high, wanted_high, 0), (low, wanted_low, 16)):
        (output,) = llm.generate(prompt, params)
        assert output.num_cached_tokens == cached
        assert np.allclose(audio_of(output).samples, wanted[1], atol=1e-4)
    assert not np.allclose(wanted_low[1], wanted_high[1], atol=1e-2)


def test_a_cache_hit_inside_a_continued_clip_still_leads_the_decoder_in(llm, clips):
    prompt = make_prompt(
        "red blue green lion tiger apple ocean", ref_audio=clips["low"], ref_text=SAID
    )
    params = make_params(seed=1, max_new_tokens=2)
    wanted = alone(llm, prompt, params)
    (output,) = llm.generate(prompt, params)
    assert len(output.prompt_token_ids) - 3 < output.num_cached_tokens
    assert np.allclose(audio_of(output).samples, wanted[1], atol=1e-4)


def test_preempted_twins_resume_on_their_own_patches(llm, driver, preemptions):
    """Same prompt, other seeds: only their patches' ids tell their cache blocks apart."""
    params = [
        make_params(seed=seed, max_new_tokens=40, cfg_value=seed, inference_timesteps=3)
        for seed in range(SLOTS)
    ]
    for each in params:
        each.ignore_eos = True
    wanted = [alone(llm, TEXT, each) for each in params]
    for seed, each in enumerate(params):
        driver.add(str(seed), {"prompt": TEXT}, each)
    driver.drain()
    assert preemptions
    for seed, take in enumerate(wanted):
        assert_same(driver.take(str(seed)), take)


def test_a_cache_reset_that_drops_a_step_in_flight_leaves_no_seam(llm, driver, clips):
    prompt = make_prompt("red blue green", ref_audio=clips["high"], ref_text=SAID)
    params = make_params(seed=1)
    wanted = alone(llm, prompt, params)
    driver.add("a", prompt, params)
    for steps in (3, 4, 5):
        driver.step(steps)
        assert llm.reset_prefix_cache(reset_running_requests=True)
    driver.drain()
    assert_same(driver.take("a"), wanted)


def test_an_abort_frees_the_slot_within_two_steps(driver, state):
    driver.add("a", {"prompt": TEXT}, make_params())
    driver.step(3)
    driver.engine.abort_request(["a"])
    driver.step(2)
    assert len(state.requests) == 0


def test_missing_state_is_a_loud_error(state):
    resumed = NewRequestData(
        "lost", [400, 101], [], make_params(), None, ([],), 0, None, [400, 101, 2**24 + 9]
    )
    with pytest.raises(RuntimeError, match="its patches are gone"):
        state.requests.admit(0, resumed, token=2**24 + 10, adapter=0)


def test_too_much_live_state_warns_once(driver, state, monkeypatch):
    warnings = []
    handler = logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("vllm.voxtalker"), "handlers", [handler])
    monkeypatch.setattr(state.requests, "_warn_above", 1)
    monkeypatch.setattr(state.requests, "_has_warned", False)
    for name in "abc":
        driver.add(name, {"prompt": "red"}, make_params(max_new_tokens=2))
    driver.drain()
    assert ["live_state_warning" in warning for warning in warnings] == [True]


@contextmanager
def spoiled_clips(state):
    """A clip's latents go bad on their way into the table, and so do its cache blocks."""
    write = state.table.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state.table, "write", lambda s, at, rows: write(s, at, rows * torch.nan))
        yield


def test_a_row_that_goes_nan_fails_alone_and_poisons_nothing(llm, driver, state, clips):
    cloned, params = make_prompt("red blue", ref_audio=clips["low"]), make_params(seed=1)
    wanted_cloned, wanted_plain = alone(llm, cloned, params), alone(llm, TEXT, params)
    driver.add("neighbour", {"prompt": TEXT}, params)
    driver.step(2)
    with spoiled_clips(state):
        driver.add("broken", cloned, params)
        driver.step(4)
    (last,) = driver.chunks["broken", 0]
    assert last.finish_reason == "error"
    with pytest.raises(SynthesisError, match="failed in the engine"):
        audio_of(last)

    driver.add("heir", cloned, params)  # of its slot and of its prefix
    driver.drain()
    assert_same(driver.take("neighbour"), wanted_plain)
    assert_same(driver.take("heir"), wanted_cloned)


def abort_a_nan_row_unnoticed(driver, state, prompt):
    with spoiled_clips(state):
        driver.add("broken", prompt, make_params())
        driver.step()
        driver.engine.abort_request(["broken"])
        driver.drain()
    assert not driver.chunks["broken", 0]


def test_an_aborted_nan_row_leaves_no_prefix(llm, driver, state, clips):
    cloned, params = make_prompt("red blue", ref_audio=clips["low"]), make_params(seed=1)
    wanted = alone(llm, cloned, params)
    assert llm.reset_prefix_cache()
    abort_a_nan_row_unnoticed(driver, state, cloned)
    driver.add("heir", cloned, params)
    driver.drain()
    assert_same(driver.take("heir"), wanted)


def test_an_aborted_nan_rows_blocks_come_to_others_clean(llm, core, driver, state, clips):
    params = make_params(seed=1)
    wanted = alone(llm, TEXT, params)
    abort_a_nan_row_unnoticed(driver, state, make_prompt("red blue", ref_audio=clips["low"]))
    caches = core.model_executor.driver_worker.worker.model_runner.kv_caches
    assert not caches[0].isfinite().all()

    for name in "abcd":  # together they take every block
        driver.add(name, {"prompt": TEXT, "cache_salt": name}, params)
    while len(driver.finished) < 4:
        driver.step()
        # A CPU's attention reads nothing past a request's end, but a GPU's does.
        for request in core.scheduler.running:
            (blocks,) = core.scheduler.kv_cache_manager.get_block_ids(request.request_id)
            assert all(cache[blocks].isfinite().all() for cache in caches)
    for name in "abcd":
        assert_same(driver.take(name), wanted)


def test_each_of_n_takes_has_its_own_seed(llm):
    params = make_params(seed=5)
    params.n = 2
    (output,) = llm.generate("red blue", params)
    for index, completion in enumerate(output.outputs):
        _, wanted = alone(llm, "red blue", make_params(seed=5 + index))
        assert np.allclose(audio_of(completion).samples, wanted, atol=1e-4)
        assert tiny.hear(wanted).text == "red blue"


def test_vllms_memory_profile_sees_every_network_at_its_largest(core, state, monkeypatch):
    networks, seen = state.model.networks, {}

    def watch(name, owner, method):
        original = getattr(type(owner), method)

        def record(self, first, *rest):
            seen[name] = max(seen.get(name, 0), len(getattr(first, "tokens", first)))
            return original(self, first, *rest)

        monkeypatch.setattr(type(owner), method, record)

    watch("dit", networks.dit, "advance")
    for name in ("local_encoder", "vae_decoder", "vae_encoder"):
        watch(name, getattr(networks, name), "__call__")
    for step in (*state._embedder.steps, *state._solver.steps, *state._vocoder.steps):
        monkeypatch.setattr(step, "_graphs", {})  # as before any is captured
    core.model_executor.driver_worker.worker.model_runner.profile_run()
    core.reset_encoder_cache()  # the profile has emptied the worker's, unknown to the scheduler
    longest_clip = 60 * 16_000
    assert seen == {
        "dit": SLOTS,
        "local_encoder": 48,
        "vae_decoder": SLOTS,
        "vae_encoder": longest_clip,
    }
