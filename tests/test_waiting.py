import asyncio
from types import SimpleNamespace

import pytest

from vllm_voxtalker import waiting
from vllm_voxtalker.engine.front.relay import Relay
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.waiting import RoomQueue, as_newcomer

HOUR = 3600


@pytest.fixture
def wait(monkeypatch):
    """Spends so many seconds in a queue, on a clock that the test moves."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def wait(seconds):
        queue, until = RoomQueue(HOUR, "full"), clock.now + seconds

        def free():
            clock.now = until
            queue.look_again()

        asyncio.get_running_loop().call_soon(free)
        await queue.wait(lambda: clock.now == until)

    return wait


async def take_a_place(relay, urgency=Urgency.OPENING):
    async with relay.hold(urgency) as waited:
        return waited


def test_a_later_queue_gets_only_what_is_left_of_the_deadline(wait):
    async def run():
        relay = Relay(HOUR)
        relay.most_streams = 0
        with as_newcomer():
            await wait(HOUR - 0.01)
            await asyncio.wait_for(take_a_place(relay), 10)

    with pytest.raises(OverloadedError, match="no more streams"):
        asyncio.run(run())


def test_the_engine_is_told_all_of_a_newcomers_waits_and_nobody_elses(wait):
    async def run():
        relay = Relay(HOUR)
        with as_newcomer():
            await wait(1)
            await wait(2)
            first = [await asyncio.create_task(take_a_place(relay, each)) for each in Urgency]
        return first, await take_a_place(relay)

    assert asyncio.run(run()) == ([0, 3, 3, 0], 0)
