import asyncio
import time
from collections import Counter

from vllm_voxtalker.engine.front.turns import MOST_IN_A_PASS, Turns


def passes_of(spares, cancelled=()):
    """The pass of the event loop in which each listener goes on."""

    async def run():
        turns, now, passes, count = Turns(), time.monotonic(), {}, 0

        async def listen(spare):
            await turns.take(now + spare)
            passes[spare] = count

        tasks = {spare: asyncio.create_task(listen(spare)) for spare in spares}
        await asyncio.sleep(0)
        for spare in cancelled:
            tasks[spare].cancel()
        for _ in range(20):
            count += 1
            await asyncio.sleep(0)
        return passes

    return asyncio.run(run())


def test_those_with_audio_in_hand_go_one_a_pass_the_shortest_first():
    passes = passes_of([3000, 1000, 4000, 2000], cancelled=[2000])
    assert list(passes) == [1000, 3000, 4000]
    assert len(set(passes.values())) == 3


def test_those_about_to_run_dry_go_together():
    passes = passes_of([1000, -1, -2, -3])
    assert passes[-1] == passes[-2] == passes[-3] < passes[1000]


def test_a_long_queue_goes_a_few_a_pass():
    passes = passes_of(range(1000, 1200))
    assert list(passes) == sorted(passes)
    assert list(Counter(passes.values()).values())[:10] == [MOST_IN_A_PASS] * 10
