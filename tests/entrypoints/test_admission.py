import asyncio
import gc

import pytest

from vllm_voxtalker.entrypoints.server.admission import Admission
from vllm_voxtalker.errors import OverloadedError, StoppingError
from vllm_voxtalker.settings import Settings


def test_open_requests_share_one_budget_of_bytes():
    load = []
    admission = Admission(Settings(max_body_bytes=10), load.append)

    async def two_requests():
        with admission.hold() as first:
            first(319)
            with pytest.raises(OverloadedError), admission.hold() as second:
                second(2)
            assert sum(load) == 1

    for _ in range(2):  # the second round needs all that the first one held
        asyncio.run(two_requests())


def test_a_cut_reaches_any_wait_as_an_error_and_other_cancels_stay_cancels():
    admission = Admission(Settings(), lambda _: None)

    async def request():
        with admission.hold():
            async with asyncio.timeout(60), asyncio.TaskGroup() as group:
                await group.create_task(asyncio.Event().wait())

    async def stop():
        left, cut = asyncio.create_task(request()), asyncio.create_task(request())
        await asyncio.sleep(0)
        admission.stopping.set()
        with pytest.raises(StoppingError, match="is stopping"):
            await request()
        left.cancel()
        await asyncio.wait([left])
        assert left.cancelled() and not admission.idle.is_set()
        admission.cut_off()
        with pytest.raises(StoppingError, match="before this request was finished"):
            await cut
        assert admission.idle.is_set()

    asyncio.run(stop())


def test_the_oldest_objects_are_collected_when_the_last_request_ends():
    admission = Admission(Settings(), lambda _: None)

    async def two_requests():
        with admission.hold():
            with admission.hold():
                gc.collect(1)
            assert gc.get_count()[2]
        assert not gc.get_count()[2]

    asyncio.run(two_requests())
