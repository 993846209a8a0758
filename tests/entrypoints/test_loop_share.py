import asyncio
from types import SimpleNamespace

import pytest

from vllm_voxtalker.entrypoints.server.sockets import inbox as loop_share
from vllm_voxtalker.entrypoints.server.sockets.inbox import FLOODS_SHARE, LoopShare

WORK = 200e-6


@pytest.fixture
def clock(monkeypatch):
    """Sleepers overlap, as on a real clock."""
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        until = clock.now + seconds
        await asyncio.sleep(0)
        clock.now = max(clock.now, until)

    monkeypatch.setattr(loop_share, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loop_share, "asyncio", SimpleNamespace(sleep=sleep))
    return clock


def send(clock, clients, gap):
    async def client(share):
        for _ in range(2000):
            clock.now += gap + WORK
            await share.spend(WORK)

    async def run():
        resting = asyncio.Lock()
        await asyncio.gather(*(client(LoopShare(resting)) for _ in range(clients)))

    asyncio.run(run())


@pytest.mark.parametrize("clients", [1, 20])
def test_floods_have_one_share_between_them(clock, clients):
    send(clock, clients, gap=0)
    assert clients * 2000 * WORK / clock.now == pytest.approx(FLOODS_SHARE, rel=0.3)


def test_a_language_models_pace_is_never_slowed(clock):
    send(clock, 1, gap=0.02)
    assert clock.now == pytest.approx(2000 * (0.02 + WORK))
