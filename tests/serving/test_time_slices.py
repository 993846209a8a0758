"""The clock is the test's own: each step takes a millisecond of it."""

import asyncio
from types import SimpleNamespace

import pytest

from vllm_voxtalker.serving import time_slices as pacing
from vllm_voxtalker.serving.time_slices import run_paced


@pytest.fixture
def work(monkeypatch):
    clock = SimpleNamespace(now=0.0, steps=[])
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def work(name, count, error=None):
        def step():
            clock.now += 0.001
            clock.steps.append(name)
            has_more = clock.steps.count(name) < count
            if error and not has_more:
                raise error
            return has_more

        return run_paced(step)

    work.steps = clock.steps
    return work


def test_quick_work_needs_no_loop(work):
    with pytest.raises(StopIteration):
        work("quick", 2).send(None)


def test_many_long_texts_take_one_slice_a_turn_and_stop_with_their_callers(work):
    async def main():
        hogs = [asyncio.create_task(work(name, 10**9)) for name in range(6)]
        await asyncio.sleep(0)
        while len(work.steps) < 120:
            before = len(work.steps)
            await asyncio.sleep(0)
            assert len(work.steps) - before <= 3
        before = len(work.steps)
        await work("newcomer", 9)
        assert work.steps[before : before + 9] == ["newcomer"] * 9
        for hog in hogs:
            hog.cancel()
        before = len(work.steps)
        await work("last", 60)
        assert set(work.steps[before:]) == {"last"}

    asyncio.run(main())


def test_a_late_error_reaches_only_its_own_caller(work):
    async def main():
        failing, other = work("failing", 9, error=KeyError), work("other", 20)
        return await asyncio.gather(failing, other, return_exceptions=True)

    failed, other = asyncio.run(main())
    assert (type(failed), other) == (KeyError, None)
