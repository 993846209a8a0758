"""The solver's times, step sizes and sinusoids are OpenBMB's, bit for bit, on this device."""

import pytest
import torch
from voxcpm.modules.locdit import CfmConfig, UnifiedCFM
from voxcpm.modules.locdit.local_dit_v2 import SinusoidalPosEmb

from tests.support.device import DEVICE
from vllm_voxtalker.model import flow
from vllm_voxtalker.model.dit import time_features
from vllm_voxtalker.model.limits import MAX_FLOW_STEPS, MIN_FLOW_STEPS
from vllm_voxtalker.settings import Settings


def their_schedule(steps, dtype):
    """A solver in mean mode shows its estimator the step sizes as well as the times."""
    seen = []

    def estimator(x, mu, time, cond, size):
        seen.append((time[0], size[0]))
        return x

    solver = UnifiedCFM(1, CfmConfig(), estimator, mean_mode=True)
    zeros = torch.zeros(1, 1, 1, dtype=dtype, device=DEVICE)
    solver(zeros[0], steps, 1, zeros)
    return map(torch.stack, zip(*seen, strict=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_every_solve_has_the_references_times_and_sinusoids(dtype):
    all_times, all_sizes = flow.schedules(dtype, torch.device(DEVICE))
    for steps in range(MIN_FLOW_STEPS, MAX_FLOW_STEPS + 1):
        first, calls = flow.first_step(steps), flow.dit_calls(steps)
        times, sizes = all_times[first:][:calls], all_sizes[first:][:calls]
        wanted_times, wanted_sizes = their_schedule(steps, dtype)

        assert torch.equal(times, wanted_times)
        torch.testing.assert_close(sizes, wanted_sizes.float(), rtol=0, atol=1e-20)
        assert sizes.all() and all_sizes[first + calls] == 0  # only the end stops a solve
        assert torch.equal(time_features(times, 1024), SinusoidalPosEmb(1024)(wanted_times))


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("ab2", 2)])
def test_twice_the_steps_divide_the_error_by_two_to_the_solvers_order(solver, order):
    """On dx/dt = x, which is solved exactly."""
    cpu = torch.device("cpu")
    (times, sizes), factors = flow.schedules(torch.float32, cpu), flow.extrapolations(cpu)

    def error(steps):
        first, x, previous = flow.first_step(steps, solver), 1.0, 0.0
        for step in range(first, first + flow.dit_calls(steps)):
            x, previous = x - sizes[step] * (x + factors[step] * (x - previous)), x
        return abs(x - torch.exp(-times[first]))

    assert error(20) / error(40) == pytest.approx(2**order, rel=0.15)


def test_the_settings_allow_just_the_solves_that_there_are():
    fields = Settings.model_json_schema()["properties"]
    steps = fields["inference_timesteps"]
    assert (steps["minimum"], steps["maximum"]) == (MIN_FLOW_STEPS, MAX_FLOW_STEPS)
    assert len({flow.first_step(steps["default"], name) for name in fields["solver"]["enum"]}) == 2
