"""Everything at once: under any schedule, each request equals its solo run, and no state stays."""

from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.engine.driver import Driver, alone, assert_same
from vllm_voxtalker import make_params, make_prompt

pytestmark = pytest.mark.slow

SAID = "blue yellow purple forest monkey"
# Text, the clip's voice, clone mode, guidance and flow steps.
REQUESTS = [
    ("red blue", None, None, 2.0, 4),
    ("(high voice)tiger lion apple", None, None, 1.0, 10),
    ("hello world", "low", "reference", 2.0, 4),
    ("ocean river", "low", "reference", 3.0, 6),
    ("hello world", "high", "reference", 2.0, 4),
    ("music table", "low", "continuation", 2.0, 5),
    ("summer winter", "high", "both", 1.5, 4),
]
IDS = "abcdefg"

arrival = st.tuples(
    st.just("add"),
    st.sampled_from(IDS),
    st.integers(0, len(REQUESTS) - 1),
    st.sampled_from([1, 1, 1, 2]),
)
event = st.one_of(
    arrival,
    arrival.map(tuple),
    st.tuples(st.just("abort"), st.sampled_from(IDS)),
    st.tuples(st.just("reset"), st.booleans()),
    st.tuples(st.just("step size"), st.integers(7, 48)),
)
wait = st.integers(0, 3)
schedules = st.tuples(
    st.lists(st.tuples(arrival, wait), min_size=3, max_size=5),
    st.lists(st.tuples(event, wait), min_size=5, max_size=10),
).map(lambda parts: parts[0] + parts[1])


@pytest.fixture(scope="module")
def request_of(clips):
    def request_of(kind, seed=0):
        text, voice, mode, guidance, steps = REQUESTS[kind]
        cloning = {"ref_audio": clips[voice], "ref_text": SAID, "clone_mode": mode} if voice else {}
        params = make_params(seed=seed, cfg_value=guidance, inference_timesteps=steps)
        return make_prompt(text, **cloning), params

    return request_of


@pytest.fixture(scope="module")
def solo(llm, request_of):
    solo = cache(lambda kind, seed: alone(llm, *request_of(kind, seed)))
    for kind in range(len(REQUESTS)):
        solo(kind, 0), solo(kind, 1)
    return solo


@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],  # shrinking on a real engine would take hours
    suppress_health_check=list(HealthCheck),
)
@given(schedule=schedules)
def test_no_schedule_changes_the_speech(llm, core, state, request_of, solo, schedule):
    driver, running = Driver(llm), {}

    def check_finished():
        for name in driver.finished & running.keys():
            kind, n = running.pop(name)
            for index in range(n):
                assert_same(driver.take(name, index), solo(kind, index))

    def abort(name):
        if name in running:
            driver.engine.abort_request([name])
            kind, n = running.pop(name)
            for index in range(n):
                if driver.chunks[name, index]:
                    latents, samples = driver.take(name, index)
                    whole = solo(kind, index)
                    assert_same(
                        (latents, samples), (whole[0][: len(latents)], whole[1][: len(samples)])
                    )

    with pytest.MonkeyPatch.context() as patch:
        for (action, *args), steps in schedule:
            if action == "add":
                name, kind, n = args
                abort(name)  # its id is then used again at once
                prompt, params = request_of(kind)
                params.n = n
                driver.add(name, prompt, params)
                running[name] = kind, n
            elif action == "abort":
                abort(*args)
            elif action == "reset":
                llm.reset_prefix_cache(reset_running_requests=args[0])
            else:
                patch.setattr(core.scheduler, "max_num_scheduled_tokens", *args)
            driver.step(steps)
            check_finished()
        driver.drain()
    check_finished()

    assert not running
    assert len(state.requests) == 0
    assert not state.requests.unread_clips
    assert not core.scheduler._delivery._streams
