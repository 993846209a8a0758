"""Several API workers' listeners, which are one process. It runs the real Whisper."""

import asyncio
import os
import signal
from uuid import uuid4

import psutil
import pytest
import uvloop

from tests.audio.clips import tone
from tests.support.listening import WHISPER
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import OverloadedError, SynthesisError
from vllm_voxtalker.workers.listener.listener import Listener

AUDIO = Audio(tone(1), 48_000)


def pid_of(listener):
    return listener.process.greeting.result().stream


async def until(condition):
    async with asyncio.timeout(200):
        while not condition():
            await asyncio.sleep(0.05)


@pytest.mark.slow
def test_one_process_serves_all_is_replaced_and_ends_with_its_last_user():
    async def run():
        name = uuid4().hex
        listeners = [Listener(WHISPER, "cpu", 100, name) for _ in range(3)]
        await asyncio.gather(*(listener.start() for listener in listeners))
        (first,) = set(map(pid_of, listeners))
        # Each numbers its jobs from 1, and must get its own answer.
        asked = [one.hear(AUDIO, ["red"] * count) for count, one in enumerate(listeners, 1)]
        assert [len(hearing.times) for hearing in await asyncio.gather(*asked)] == [1, 2, 3]

        # One that did not start the process finds it hung, and has it replaced for all.
        parent, guest = sorted(listeners, key=lambda one: one.process.child is None)[:2]
        os.kill(first, signal.SIGSTOP)
        waiting = asyncio.create_task(parent.hear(AUDIO, ["red"]))
        guest._max_seconds = 0.2
        with pytest.raises(OverloadedError):
            await guest.hear(AUDIO, ["red"])
        guest._max_seconds = 100
        with pytest.raises(SynthesisError, match="died"):
            await waiting
        await until(lambda: all(one.process.is_ready and pid_of(one) != first for one in listeners))
        (second,) = set(map(pid_of, listeners))

        # In a drain, the worker that started it may be the first to go.
        *others, last = sorted(listeners, key=lambda one: one.process.child is None)
        child = others[0].process.child
        for listener in others:
            listener._supervisor._keeper.cancel()
        await until(lambda: all(one.process.ended.is_set() for one in others))
        assert len((await last.hear(AUDIO, ["red"])).times) == 1
        assert pid_of(last) == second and psutil.pid_exists(second)
        await last.close()
        await until(lambda: child.poll() == 0)

    uvloop.run(run())
