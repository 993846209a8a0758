"""Who sits out a step, and that vLLM lets them."""

from tests.engine.driver import Driver, alone, assert_same
from vllm_voxtalker import make_params
from vllm_voxtalker.engine.core import scheduler
from vllm_voxtalker.engine.core import throttling as policy
from vllm_voxtalker.engine.core.admission import StepAdmission
from vllm_voxtalker.engine.core.throttling import QUICK_ROWS, RunningStream, throttled
from vllm_voxtalker.engine.shared.scheduling import Urgency

AHEAD, NEEDY = RunningStream(5, is_in_flight=True), RunningStream(0.5, is_in_flight=True)


def test_the_youngest_with_audio_buffered_are_throttled_until_the_step_is_quick():
    assert throttled([AHEAD] * QUICK_ROWS, 0) == []
    assert throttled([AHEAD] * QUICK_ROWS + [NEEDY], 1) == [QUICK_ROWS - 2, QUICK_ROWS - 1]
    assert throttled([NEEDY] * 200, 1) == []


def test_of_a_crowd_none_is_in_two_steps_running():
    crowd = [AHEAD, AHEAD._replace(is_in_flight=False)] * 250
    skipping = throttled(crowd, 0)
    assert len(crowd) - len(skipping) == QUICK_ROWS
    assert all(index in skipping for index, each in enumerate(crowd) if each.is_in_flight)


def test_a_stream_that_is_throttled_loses_nothing(llm, core, monkeypatch):
    monkeypatch.setattr(core.scheduler, "_admission", StepAdmission(3600, 3600))
    monkeypatch.setattr(core.scheduler, "_streams_expected_until", 0)
    for module in (policy, scheduler):
        monkeypatch.setattr(module, "QUICK_ROWS", 1)
    monkeypatch.setattr(policy, "BUFFERED_SECONDS", -3600)
    driver, params = Driver(llm), make_params(seed=1)
    driver.add("first", {"prompt": "red blue green"}, params, Urgency.OPENING.priority)
    driver.add("second", {"prompt": "red blue green"}, params, Urgency.OPENING.priority)
    steps = 0
    while len(driver.finished) < 2:
        driver.step()
        steps += 1
    driver.drain()
    wanted = alone(llm, "red blue green", params)
    assert steps > 1.5 * len(wanted[0])
    for name in ("first", "second"):
        assert_same(driver.take(name), wanted)
