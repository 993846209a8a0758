"""Admission by the event loop's load, on clocks that the test moves."""

import asyncio
import math
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from vllm_voxtalker.engine.front import relay as module
from vllm_voxtalker.engine.front.relay import MOST_LOAD, WINDOW_SECONDS, Relay
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.errors import OverloadedError


@pytest.fixture
def window(monkeypatch):
    clocks = {"wall": 0.0, "cpu": 0.0}
    time = SimpleNamespace(monotonic=lambda: clocks["wall"], thread_time=lambda: clocks["cpu"])
    monkeypatch.setattr(module, "time", time)

    def window(relay, rate, cpu=0.0, turns=0.0, seconds=WINDOW_SECONDS):
        """`rate` is audio seconds a second; `cpu` and `turns` are shares of the time."""
        clocks["wall"] += seconds
        clocks["cpu"] += cpu * seconds
        relay.turns.busy_seconds += turns * seconds
        relay.count(rate * seconds)
        return relay.most_streams

    return window


def test_the_limit_follows_what_a_busy_loop_relays(window):
    relay = Relay(2)
    assert window(relay, 30, cpu=0.1) == math.inf
    assert window(relay, 1, cpu=0.9, seconds=5) == math.inf
    assert window(relay, 600, cpu=0.75) == pytest.approx(MOST_LOAD * 800)
    assert [window(relay, 30, cpu=0.1) for _ in range(16)][-1] == math.inf  # the crowd has gone


def test_a_loop_that_waits_for_a_core_counts_as_busy(window):
    assert window(Relay(2), 300, cpu=0.3, turns=1) == pytest.approx(MOST_LOAD * 300)


def test_only_newcomers_wait_for_a_full_loop_and_are_refused(window):
    async def run():
        relay = Relay(0.01)
        async with AsyncExitStack() as others:
            for urgency in [Urgency.BACKGROUND] * 99 + [Urgency.OPENING] * 39:
                await others.enter_async_context(relay.hold(urgency))
            assert window(relay, 40 / MOST_LOAD, cpu=1) == pytest.approx(40)
            async with relay.hold(Urgency.WHOLE_OPENING):
                for urgency in (Urgency.OPENING, Urgency.WHOLE_OPENING):
                    with pytest.raises(OverloadedError, match="no more streams"):
                        await others.enter_async_context(relay.hold(urgency))
                async with relay.hold(Urgency.CONTINUING), relay.hold(Urgency.BACKGROUND):
                    pass
            await others.enter_async_context(relay.hold(Urgency.OPENING))

    asyncio.run(run())


def test_a_waiting_newcomer_gets_the_place_that_another_leaves():
    async def run():
        relay, order = Relay(3600), []
        relay.most_streams = 1

        async def stream(name):
            async with relay.hold(Urgency.OPENING):
                order.append(name)
                await asyncio.sleep(0)
                order.append(name)

        await asyncio.gather(*map(stream, "abc"))
        return "".join(order)

    assert asyncio.run(run()) == "aabbcc"


def test_a_queue_left_by_a_hitch_holds_up_no_new_request():
    async def run():
        relay, started = Relay(3600), []
        relay.most_streams = 0

        async def stream(name):
            async with relay.hold(Urgency.OPENING):
                started.append(name)

        queued = asyncio.gather(*map(stream, range(5)))
        await asyncio.sleep(0)
        relay.most_streams = math.inf
        await asyncio.wait_for(stream("new"), 5)
        await queued
        return started

    assert asyncio.run(run()) == ["new", *range(5)]
