import asyncio

from vllm_voxtalker.engine.front.batches import Batches
from vllm_voxtalker.engine.front.relay import Relay
from vllm_voxtalker.engine.shared.urgency import Urgency


def play(slots, *batches):
    """An item is a name and its count of takes. Returns their order, and the most at once."""
    order, running, peaks = [], [], []

    async def take(relay, name):
        async with relay.hold(Urgency.BACKGROUND):
            order.append(name)
            running.append(name)
            peaks.append(len(running))
            for _ in range(20):
                await asyncio.sleep(0)
            running.remove(name)

    async def run():
        relay, shared = Relay(None), Batches(slots)

        async def say(item):
            for _ in range(item[1]):
                await asyncio.create_task(take(relay, item[0]))
            return item

        return await asyncio.gather(*(shared.run(say, items) for items in batches))

    assert asyncio.run(run()) == list(batches)
    return "".join(order), max(peaks)


def test_a_small_batch_does_not_wait_for_a_large_one():
    order, most = play(1, [("a", 1)] * 64, [("b", 1)])
    assert (order.index("b"), most) == (1, 1)


def test_nor_for_a_long_item():
    assert play(1, [("a", 5)], [("b", 2)]) == ("ababaaa", 1)


def test_a_batch_alone_gets_every_slot_and_many_get_no_more():
    assert play(4, [("a", 2)] * 16)[1] == 4
    assert play(4, *([(name, 2)] * 4 for name in "abcdefgh"))[1] == 4
