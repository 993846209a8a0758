"""A request that is `alone` makes the very same samples, whatever else the engine does."""

import numpy as np
import pytest

from tests.engine.driver import Driver, alone, assert_same
from vllm_voxtalker import make_params
from vllm_voxtalker.engine.core.admission import StepAdmission
from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params
from vllm_voxtalker.engine.shared.scheduling import Urgency

# Longer than a block of the cache, and its speech needs a further one.
TEXT = "red two six white " * 7
SOLO = build_params(SpeechArgs(inference_timesteps=2, max_new_tokens=8, alone=True), 1)
SHARED = make_params(seed=2, inference_timesteps=2, max_new_tokens=20)


@pytest.fixture
def steps(core, monkeypatch):
    """The tokens that each request had, in each step that ran."""
    noted, schedule = [], core.scheduler.schedule

    def noting(*args):
        output = schedule(*args)
        tokens = {id_.partition("-")[0]: n for id_, n in output.num_scheduled_tokens.items()}
        noted.extend([tokens] if tokens else [])
        return output

    monkeypatch.setattr(core.scheduler, "schedule", noting)
    return noted


@pytest.mark.parametrize("step_seconds", [None, 3600, 1e-9])
def test_it_shares_no_step_and_the_others_go_on(llm, core, steps, monkeypatch, step_seconds):
    wanted, shared = alone(llm, TEXT, SOLO), alone(llm, TEXT, SHARED)
    tokens = [*steps[0].values()]
    steps.clear()
    monkeypatch.setattr(
        core.scheduler, "_admission", step_seconds and StepAdmission(step_seconds, 1e6)
    )
    driver = Driver(llm)
    for name in "abcde":  # more than the cache holds
        driver.add(name, {"prompt": TEXT}, SHARED, Urgency.CONTINUING.priority)
    driver.step(5)
    for name in ("solo", "second", "leaves"):
        driver.add(name, {"prompt": TEXT}, SOLO)
    driver.step(2)
    llm.llm_engine.abort_request(["leaves"])
    driver.drain()

    for name in ("solo", "second"):
        own = [step for step in steps if name in step]
        assert [step[name] for step in own] == tokens + [1] * 7
        assert {len(step) for step in own} == {1}
        np.testing.assert_array_equal(driver.take(name)[1], wanted[1])
    for name in "abcde":
        assert_same(driver.take(name), shared)


def test_a_stream_has_a_step_between_any_two_of_its(llm, steps):
    driver = Driver(llm)
    driver.add("stream", {"prompt": TEXT}, SHARED)
    driver.step(2)
    driver.add("solo", {"prompt": TEXT}, SOLO)
    driver.drain()
    assert "".join("x" if "solo" in step else "." for step in steps).strip(".") == "x." * 7 + "x"
