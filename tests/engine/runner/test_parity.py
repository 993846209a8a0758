"""Through the real engine against `voxcpm`, in fp32, from the same noise."""

from itertools import cycle, pairwise

import pytest
import torch

from tests.support import tiny
from tests.support.device import relative_error
from tests.support.engines import latents_of
from vllm_voxtalker import Audio, audio_of, make_params, make_prompt
from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.engine.runner.solver import Solver
from vllm_voxtalker.settings import Settings

SAID = "blue yellow purple forest monkey. "
TEXT = "Red tiger, happy ocean."


def check(output, take):
    audio = audio_of(output)
    assert output.prompt_token_ids == take.ids
    assert relative_error(latents_of(output), take.latents) < 1e-3
    assert relative_error(audio.samples, take.samples) < 1e-3
    assert (audio.sample_rate, audio.samples.dtype) == (tiny.RATE, "float32")


def test_every_mode_in_one_batch(llm, oracle, clips):
    low, high = clips["low"], clips["high"]
    continuing = {"continued": high, "transcript": SAID}
    modes = [
        (TEXT, {}, {}),
        ("一二三四五", {}, {}),
        (f"(high voice){TEXT}", {}, {}),
        (TEXT, {"ref_audio": low}, {"reference": low}),
        # The same clip in its other role, where it is padded on the other side.
        (TEXT, {"ref_audio": low, "ref_text": SAID}, {"continued": low, "transcript": SAID}),
        (TEXT, {"ref_audio": high, "ref_text": SAID}, continuing),
        (
            TEXT,
            {"ref_audio": high, "ref_text": SAID, "clone_mode": "both"},
            {"reference": high} | continuing,
        ),
        (TEXT, {"ref_audio": [low, high], "ref_text": SAID}, {"reference": low} | continuing),
    ]
    outputs = llm.generate(
        [make_prompt(text, **ours) for text, ours, _ in modes],
        [make_params(seed=seed) for seed in range(len(modes))],
    )
    for seed, (output, (text, _, theirs)) in enumerate(zip(outputs, modes, strict=True)):
        check(output, oracle.say(text, seed, **theirs))


def test_guidance_and_flow_steps_belong_to_each_request(llm, oracle):
    controls = [
        {"cfg_value": guidance, "inference_timesteps": steps}
        for guidance, steps in ((1.0, 4), (3.0, 25), (2.0, 10), (1.5, 2))
    ]
    params = [make_params(seed=-1, max_new_tokens=5, **control) for control in controls]
    for output, control in zip(llm.generate([TEXT] * 4, params), controls, strict=True):
        check(output, oracle.say(TEXT, -1, max_len=5, **control))


def adams_bashforth(decoder):
    """In place of the reference's solver, with its guided velocities: an Euler step of size 1."""
    euler = decoder.solve_euler

    def solve(x, t_span, **conditions):
        past = None
        for time, next_time in pairwise(t_span[1:]):  # the first step is skipped
            velocity = x - euler(x, torch.stack([time, time, time - 1]), **conditions)
            slope = 0 if past is None else (velocity - past[1]) / (time - past[0])
            size, past = next_time - time, (time, velocity)
            x = x + size * velocity + size**2 / 2 * slope
        return x

    return solve


def test_the_solver_belongs_to_each_request_or_else_to_the_settings(
    llm, state, oracle, monkeypatch
):
    settings = Settings(solver="ab2", inference_timesteps=5)
    monkeypatch.setattr(state.requests, "_settings", settings)
    asked = [{"solver": "euler"}, {}, {"solver": "ab2", "inference_timesteps": 8}]
    params = [make_params(seed=1, max_new_tokens=3, **each) for each in asked]
    euler, five, eight = llm.generate([TEXT] * 3, params)

    check(euler, oracle.say(TEXT, 1, max_len=3, inference_timesteps=5))
    decoder = oracle.model.feat_decoder
    monkeypatch.setattr(decoder, "solve_euler", adams_bashforth(decoder))
    check(five, oracle.say(TEXT, 1, max_len=3, inference_timesteps=5))
    check(eight, oracle.say(TEXT, 1, max_len=3, inference_timesteps=8))
    assert relative_error(latents_of(five), latents_of(euler)) > 1e-2


class GuidedAtFirst:
    """As the reference's `cfg_value`, which multiplies once in each call of the DiT."""

    def __init__(self, guided, calls):
        self._values = cycle([2.0] * guided + [1.0] * (calls - guided))

    def __mul__(self, velocity):
        return next(self._values) * velocity


def test_guidance_is_cut_off_after_a_share_of_each_requests_steps(llm, state, oracle, monkeypatch):
    settings = Settings(cfg_cutoff_ratio=0.5)
    solver = Solver(state.model.networks, state.table, state.max_num_reqs, settings)
    monkeypatch.setattr(state, "_solver", solver)
    monkeypatch.setattr(state.requests, "_settings", settings)
    calls_by_steps = {4: (1, 3), 10: (4, 9), 6: (2, 5)}
    params = [make_params(seed=1, max_new_tokens=2, inference_timesteps=n) for n in calls_by_steps]
    outputs = llm.generate([TEXT] * 3, params)
    for output, (steps, calls) in zip(outputs, calls_by_steps.items(), strict=True):
        options = {"cfg_value": GuidedAtFirst(*calls), "inference_timesteps": steps}
        check(output, oracle.say(TEXT, 1, max_len=2, **options))
    assert relative_error(latents_of(outputs[1]), oracle.say(TEXT, 1, max_len=2).latents) > 2e-3


def test_a_continuation_that_starts_in_mid_sound_has_no_seam(llm, oracle, clips):
    clip = Audio(clips["low"].samples[: -tiny.PATCH * 5 // 2], tiny.RATE)
    prompt = make_prompt("lion", ref_audio=resample(clip, 22_050), ref_text=SAID)
    (output,) = llm.generate(prompt, make_params(seed=1, max_new_tokens=4))
    take = oracle.say("lion", 1, continued=resample(clip, 22_050), transcript=SAID, max_len=4)
    check(output, take)


@pytest.mark.parametrize("prompt", [TEXT, {"prompt": TEXT}], ids=["string", "dict"])
def test_a_plain_prompt_is_laid_out_like_any_other(llm, oracle, prompt):
    (output,) = llm.generate(prompt, make_params(seed=7, max_new_tokens=2))
    check(output, oracle.say(TEXT, 7, max_len=2))
