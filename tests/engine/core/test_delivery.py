"""Merging and pacing, on a simulated clock."""

import numpy as np
import pytest
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.outputs import SamplingMaskLists

from vllm_voxtalker.engine.core import pacing
from vllm_voxtalker.engine.core.delivery import Delivery

PATCH_SECONDS = 0.16


def patch(index, is_last=False, request="a"):
    record = SamplingMaskLists(np.array([b"%03d" % index]))
    reason = FinishReason.STOP if is_last else None
    return EngineCoreOutput(request, [index], finish_reason=reason, new_sampling_mask=record)


def deliver(step_seconds, patches=60, speed=1):
    """Each message, with the step at which it was sent."""
    delivery, sent = Delivery(PATCH_SECONDS), []
    if speed > 1:
        delivery.expect("a", 0, speed)
    for step in range(patches):
        now = step * step_seconds
        outputs = delivery.hold(0, [patch(step, step == patches - 1)], now)
        outputs += [output for _, output in delivery.due(now, step_seconds)]
        sent += [(step, output) for output in outputs]
    return sent


@pytest.mark.parametrize(
    ("step_seconds", "speed"), [(0.005, 1), (0.03, 1), (0.1, 1), (0.155, 1), (0.07, 2), (0.03, 4)]
)
def test_every_patch_arrives_in_order_and_before_it_is_needed(step_seconds, speed):
    heard = []
    for step, output in deliver(step_seconds, speed=speed):
        assert step * step_seconds <= len(heard) * PATCH_SECONDS / speed
        records = [int(record) for (record,) in output.new_sampling_mask.to_nested_list()]
        assert records == output.new_token_ids
        assert 3 not in records or step == 3  # the one that completes half a second
        heard += records
    assert heard == list(range(60))
    assert output.finish_reason == FinishReason.STOP


def test_patches_are_merged_only_while_the_engine_is_ahead():
    assert len(deliver(0.03)) <= 10
    assert len(deliver(0.2)) == 60


def test_held_audio_goes_out_while_its_request_is_preempted():
    delivery = Delivery(PATCH_SECONDS)
    for step in range(6):
        delivery.hold(7, [patch(step)], 0.01 * step)
        delivery.due(0.01 * step, 0.01)
    assert not delivery.due(0.2, 0.01)
    ((client, output),) = delivery.due(0.4, 0.01)
    assert (client, output.new_token_ids) == (7, [4, 5])


def test_a_step_sends_first_patches_first_and_endings_last():
    delivery = Delivery(PATCH_SECONDS)
    delivery.hold(0, [patch(0, request="ending"), patch(0, request="low")], 0.0)
    step = [patch(1, True, "ending"), patch(1, request="low"), patch(0, request="new")]
    sent = delivery.hold(0, step, 0.1) + [output for _, output in delivery.due(0.1, 0.1)]
    assert [output.request_id for output in sent] == ["new", "low", "ending"]


def run_paced(monkeypatch, gpu_seconds, launch_seconds):
    """The engine's loop with two steps in flight: its last pause, and the last step's length."""
    clock = [0.0]
    monkeypatch.setattr(pacing.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(pacing.time, "sleep", lambda s: clock.append(clock.pop() + s))
    pacer, running_ends = pacing.Pacer(), 0.0
    for seconds in gpu_seconds:
        before = clock[0]
        pacer.pause()
        paused = clock[0] - before
        clock[0] += launch_seconds
        pacer.launched(clock[0])
        next_ends = max(running_ends, clock[0]) + seconds
        clock[0], running_ends = max(clock[0], running_ends), next_ends
        pacer.output_handled(clock[0], clock[0], may_pause=True)
    return paused, pacer.step_seconds


def test_the_pause_takes_most_of_the_spare_time_and_costs_the_gpu_none(monkeypatch):
    paused, step = run_paced(monkeypatch, [0.03] * 20, 0.006)
    assert paused > 0.015
    assert step == pytest.approx(0.03)


def test_the_pause_ends_when_steps_get_short(monkeypatch):
    paused, step = run_paced(monkeypatch, [0.1] * 10 + [0.005] * 30, 0.004)
    assert (paused, step) == (0, pytest.approx(0.005))
