import asyncio
import threading
import time

import pytest

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.threads import Threads, stop_if_abandoned


def test_a_full_kind_times_out_and_holds_up_no_other():
    stuck, other, gate = Threads("waiting", 1, 0.05), Threads("adding", 1), threading.Event()

    async def main():
        waits = asyncio.gather(*(stuck.run(gate.wait) for _ in range(40)), return_exceptions=True)
        return await other.run(sum, [1, 2]), await waits

    try:
        total, errors = asyncio.run(main())
    finally:
        gate.set()
    assert total == 3
    assert {(type(error), str(error)) for error in errors} == {
        (OverloadedError, "The server was busy waiting for 0.05 s. Try again soon.")
    }


def test_small_jobs_go_first_and_those_given_up_never_run():
    threads, gate, ran = Threads("working", 1), threading.Event(), []

    async def main():
        first = asyncio.create_task(threads.run(gate.wait))
        jobs = [asyncio.create_task(threads.run(ran.append, n, size=n)) for n in (9, 5, 1, 3)]
        await asyncio.sleep(0)
        jobs[1].cancel()
        await asyncio.wait([jobs[1]])
        gate.set()
        await asyncio.wait([first, *jobs])

    asyncio.run(main())
    assert ran == [1, 3, 9]


def test_a_running_job_stops_when_its_caller_goes():
    threads, started, ended = Threads("working", 1), threading.Event(), []

    def work():
        started.set()
        for _ in range(5000):
            stop_if_abandoned()
            time.sleep(0.001)
        ended.append(True)

    async def main():
        job = asyncio.create_task(threads.run(work))
        await asyncio.to_thread(started.wait)
        job.cancel()
        await threads.run(int)

    stop_if_abandoned()
    asyncio.run(main())
    assert not ended


def test_a_jobs_own_error_is_passed_on():
    def work():
        raise TimeoutError("its own")

    with pytest.raises(TimeoutError, match="its own"):
        asyncio.run(Threads("working", 1).run(work))
