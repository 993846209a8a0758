"""The policy on cards whose step times are a formula, and then in the real engine."""

import itertools
import random

import pytest
from vllm.v1.core.sched.request_queue import PriorityRequestQueue

from tests.engine.driver import Driver, alone, assert_same
from vllm_voxtalker import make_params
from vllm_voxtalker.engine.core.admission import QUIET_SECONDS, StepAdmission, Ticket
from vllm_voxtalker.engine.shared.scheduling import (
    DEFAULT_STEP_SECONDS,
    NO_CAPACITY,
    EngineCapacity,
    Urgency,
)
from vllm_voxtalker.model.flow import dit_calls

PATCH_SECONDS, PROMPT = 0.16, 64
# Milliseconds for a step, a call of the DiT, a row of it, a patch and a prompt token.
CARDS = {"fast": (2.5, 0.3, 0.016, 0.05, 0.005), "slow": (14, 1.6, 0.3, 0.8, 0.11)}


def step_seconds(card, calls, tokens):
    counts = 1, max(calls), sum(calls), len(calls), tokens
    return sum(cost * count for cost, count in zip(CARDS[card], counts, strict=True)) / 1000


def overload(card, flow_steps, rate, seconds=60, speed=1):
    """Returns the counts of dry streams, refusals and patches."""
    rng, admission, ids = (
        random.Random(0),
        StepAdmission(DEFAULT_STEP_SECONDS, 2),
        itertools.count(),
    )
    tickets, waiting, left, heard_until, dry = admission.tickets, [], {}, {}, set()
    now = arrival = refusals = patches = 0
    while now < seconds:
        while arrival <= now:
            waiting.append(next(ids))
            calls = dit_calls(rng.choice(flow_steps))
            tickets[waiting[-1]] = Ticket(Urgency.OPENING, calls, PROMPT, arrival, speed)
            arrival += rng.expovariate(rate)
        if not left:
            admission.begin_step(now)
        tokens = dict.fromkeys(left, 1)
        for _ in range(admission.how_many_start(left, waiting, now)):
            new = waiting.pop(0)
            left[new], tokens[new], tickets[new].has_started = rng.randint(30, 70), PROMPT, True
        if not left:
            now = arrival
            continue
        calls = [tickets[each].dit_calls for each in left]
        now += step_seconds(card, calls, sum(tokens.values()) - len(tokens))
        admission.end_step(tokens, now)
        patches += len(left)
        for each in list(left):
            if heard_until.setdefault(each, now) < now:
                dry.add(each)
            heard_until[each] += PATCH_SECONDS / speed
            left[each] -= 1
            if not left[each]:
                del left[each], tickets[each]
        for each in admission.overdue(left, now)[0]:
            waiting.remove(each)
            del tickets[each]
            refusals += 1
    return len(dry), refusals, patches


@pytest.mark.parametrize(
    ("card", "flow_steps", "rate"),
    [
        ("fast", [10], 170),
        ("fast", [50], 40),
        ("fast", [10, 10, 50], 90),
        ("slow", [10], 10),
        ("slow", [20], 5),
    ],
)
def test_overload_refuses_new_requests_and_starves_nobody(card, flow_steps, rate):
    dry, refusals, patches = overload(card, flow_steps, rate)
    assert dry == 0 and refusals > 0
    # Beside the most streams that any rule could keep at exactly the speed of playback.
    calls = [dit_calls(steps) for steps in flow_steps]
    most = next(
        n for n in itertools.count(1) if step_seconds(card, n * calls, n * len(calls)) > 0.16
    )
    assert patches * PATCH_SECONDS / 60 > 0.8 * most * len(calls)


@pytest.mark.parametrize(("card", "rate"), [("fast", 170), ("slow", 10)])
@pytest.mark.parametrize("speed", [1.3, 2])
def test_clients_who_play_faster_get_shorter_steps(card, rate, speed):
    assert overload(card, [10], rate, speed=speed)[0] == 0


def test_preempted_work_is_put_first_again_and_never_refused():
    admission = StepAdmission(DEFAULT_STEP_SECONDS, 2)
    for urgency in Urgency:
        admission.tickets[urgency.name] = Ticket(urgency, 9, PROMPT, 0, has_started=True)
    assert admission.overdue({"CONTINUING"}, 3) == ([], ["BACKGROUND"])


def test_a_light_load_is_never_refused():
    assert overload("fast", [10], 60)[:2] == (0, 0)


def test_background_work_is_bounded_only_while_others_come():
    admission = StepAdmission(DEFAULT_STEP_SECONDS, 2)
    for name, urgency in (("a", Urgency.BACKGROUND), ("b", Urgency.BACKGROUND)):
        admission.tickets[name] = Ticket(urgency, 9, PROMPT, 0)
    admission.tickets["live"] = Ticket(Urgency.OPENING, 9, PROMPT, 0)
    assert admission.how_many_start(["a"], ["b"], 0) is None
    assert admission.how_many_start(["a"], ["live", "b"], 1) == 0
    assert admission.how_many_start(["a"], ["b"], 2) == 0
    assert admission.how_many_start(["a"], ["b"], 2 + QUIET_SECONDS) is None


def test_steps_alone_get_only_the_time_that_streams_can_spare():
    admission = StepAdmission(DEFAULT_STEP_SECONDS, 2)
    admission.tickets["live"] = Ticket(Urgency.OPENING, 9, PROMPT, 0)
    admission.tickets["solo"] = Ticket(Urgency.CONTINUING, 9, PROMPT, 0, is_alone=True)
    admission.begin_step(now := 0)
    steps_alone = 0
    for _ in range(100):  # a full card, on which a step alone takes half as long as a full one
        admission.end_step({"live": 1}, now := now + DEFAULT_STEP_SECONDS)
        if admission.spare_seconds > 0:
            admission.end_step({"solo": 1}, now := now + DEFAULT_STEP_SECONDS / 2)
            steps_alone += 1
    assert (steps_alone > 25, now < 100 * 0.16) == (True, True)


def test_a_callers_own_priority_is_background_work():
    assert {Urgency.of(each) for each in (0, -1, 7, -(2**31))} == {None}
    assert [Urgency.of(each.priority) for each in Urgency] == list(Urgency)


@pytest.fixture
def one_at_a_time(llm, core, monkeypatch):
    """No step is ever quick enough, so a request starts only when none is running."""
    scheduler = core.scheduler
    monkeypatch.setattr(scheduler, "max_num_active_reqs", scheduler.max_num_active_reqs)
    monkeypatch.setattr(scheduler, "_admission", admission := StepAdmission(1e-9, 3600))
    yield Driver(llm), admission
    assert not admission.tickets


def test_the_engine_starts_the_most_urgent_first(one_at_a_time):
    driver, _ = one_at_a_time
    arrivals = [Urgency.BACKGROUND, Urgency.WHOLE_OPENING, Urgency.OPENING, Urgency.CONTINUING]
    for urgency in arrivals:
        driver.add(
            urgency.name,
            {"prompt": "red"},
            make_params(seed=1, max_new_tokens=2),
            urgency.priority,
        )
    order = []
    while len(driver.finished) < len(arrivals):
        driver.step()
        order += [name for name, _ in driver.chunks if name not in order]
        assert len(order) <= len(driver.finished) + 1
    driver.drain()
    assert order == ["CONTINUING", "WHOLE_OPENING", "OPENING", "BACKGROUND"]


@pytest.mark.parametrize(("urgency", "steps"), [(Urgency.OPENING, 1), (Urgency.CONTINUING, 2)])
def test_an_idle_engine_sends_first_audio_before_its_next_step(one_at_a_time, core, urgency, steps):
    (driver, _), before = one_at_a_time, core.num_executed_steps
    params = make_params(seed=1, max_new_tokens=4)
    driver.add("heard", {"prompt": "red blue"}, params, urgency.priority)
    launched = []
    while not driver.finished:
        driver.step()
        launched += [core.num_executed_steps - before] * (len(driver.chunks["heard", 0]) > 0)
    driver.drain()
    assert launched[0] == steps
    assert launched.count(3) == 1  # and then a step is launched ahead, as ever


def test_the_engine_counts_the_wait_in_the_front_end(one_at_a_time):
    driver, _ = one_at_a_time
    params = make_params(seed=1, max_new_tokens=4)
    driver.add("heard", {"prompt": "red blue"}, params, Urgency.OPENING.priority)
    driver.step(2)
    for name, waited in (("late", 3600), ("early", 1)):
        params.extra_args["waited_seconds"] = waited
        driver.add(name, {"prompt": "red blue"}, params, Urgency.OPENING.priority)
    driver.drain()
    reasons = {name: chunks[-1].stop_reason for (name, _), chunks in driver.chunks.items()}
    assert reasons == {"heard": None, "late": NO_CAPACITY, "early": None}


def test_the_engine_tells_a_server_what_fits(one_at_a_time, core):
    driver, _ = one_at_a_time
    params = make_params(seed=1, max_new_tokens=8)
    driver.add("heard", {"prompt": "red blue green"}, params, Urgency.OPENING.priority)
    while driver.engine.has_unfinished_requests():
        for output in driver.engine.step():
            capacity = EngineCapacity(**output.kv_transfer_params)
    driver.drain()
    assert capacity.slots == core.scheduler.max_num_running_reqs
    assert capacity.work_in_a_step == pytest.approx(1e-9 * capacity.work_per_second)
    assert capacity.work_per_second > 0


def test_the_waiting_heap_is_not_copied_while_nothing_is_limited(core, one_at_a_time, monkeypatch):
    driver, copies = one_at_a_time[0], []
    walk = PriorityRequestQueue.__iter__
    monkeypatch.setattr(
        PriorityRequestQueue, "__iter__", lambda q: copies.append(len(q)) or walk(q)
    )
    for name in "abc":
        driver.add(name, {"prompt": "red"}, make_params(seed=1, max_new_tokens=2))
    driver.drain()
    assert len(driver.finished) == 3
    assert not any(copies)


def test_the_engine_refuses_only_new_requests_who_have_waited(llm, one_at_a_time):
    driver, admission = one_at_a_time
    params = make_params(seed=1, max_new_tokens=6)
    driver.add("heard", {"prompt": "red blue"}, params, Urgency.OPENING.priority)
    driver.step(2)
    for urgency in Urgency:
        driver.add(urgency.name, {"prompt": "red blue"}, params, urgency.priority)
    for ticket in admission.tickets.values():
        ticket.arrived -= 3600
    driver.add("newest", {"prompt": "red blue"}, params, Urgency.OPENING.priority)
    driver.drain()

    ended = [(name, chunks[-1].stop_reason) for (name, _), chunks in driver.chunks.items()]
    assert {name for name, reason in ended if reason == NO_CAPACITY} == {"OPENING", "WHOLE_OPENING"}
    served = [name for name, reason in ended if reason != NO_CAPACITY]
    assert served == ["heard", "CONTINUING", "BACKGROUND", "newest"]  # it was overdue
    for name in served:
        assert_same(driver.take(name), alone(llm, "red blue", params))
