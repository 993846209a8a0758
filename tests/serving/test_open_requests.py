import asyncio
import gc
import multiprocessing
from types import SimpleNamespace

import pytest

from vllm_voxtalker.errors import LimitError, OverloadedError, StoppingError, StorageError
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.open_requests import OpenRequests
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.tenant import Tenant


def workers(folder, engines=1, **settings):
    numbers = (SharedNumbers(worker, 2, folder) for worker in range(2))
    return [OpenRequests(Settings(**settings), each, engines) for each in numbers]


def fill(open_requests, tenant=None):
    for count in range(10_000):
        try:
            open_requests.take(Caller(tenant=tenant))
        except (OverloadedError, LimitError):
            return count
    pytest.fail("There is no limit.")


def test_workers_share_one_budget_of_bytes(tmp_path):
    one, other = workers(tmp_path, max_body_bytes=10)

    async def two_requests():
        async with one.hold(Caller()) as first:
            first(319)
            with pytest.raises(OverloadedError):
                async with other.hold(Caller()) as second:
                    second(2)
            assert other.total == 1

    for _ in range(2):  # the second round needs all that the first one held
        asyncio.run(two_requests())


def test_the_limit_is_the_servers_and_by_default_grows_with_its_engines(tmp_path):
    assert list(map(fill, workers(tmp_path, 2, max_open_requests=5))) == [5, 0]
    assert fill(OpenRequests(Settings(), SharedNumbers(), 2)) == 4096


def test_the_budget_of_bytes_grows_with_the_engines(tmp_path):
    one, _ = workers(tmp_path, 2, max_body_bytes=10)

    async def request():
        async with one.hold(Caller()) as take_bytes:
            take_bytes(640)
            with pytest.raises(OverloadedError):
                take_bytes(1)

    asyncio.run(request())


def test_a_server_that_was_killed_leaves_no_count_to_the_next(tmp_path, monkeypatch):
    for key in (b"killed", b"next"):
        monkeypatch.setattr(multiprocessing.current_process(), "authkey", key)
        assert list(map(fill, workers(tmp_path, max_open_requests=5))) == [5, 0]


@pytest.mark.parametrize("made", [["open-acme"], ["open-acme", "open", "bytes-acme"]])
def test_a_count_that_cant_be_made_leaves_nothing_open(tmp_path, made):
    (folder := tmp_path / "gone").mkdir()
    numbers = SharedNumbers(0, 2, folder)
    open_requests, counts = OpenRequests(Settings(), numbers), [numbers[name] for name in made]
    folder.rename(tmp_path / "elsewhere")

    async def request():
        async with open_requests.hold(SimpleNamespace(tenant=None, tenant_id="acme")) as take_bytes:
            take_bytes(1)

    with pytest.raises(StorageError):
        asyncio.run(request())
    assert open_requests.idle.is_set() and not any(count.total for count in counts)


def test_no_tenant_can_hold_every_connection(tmp_path):
    one, other = workers(tmp_path, max_open_requests=90)
    assert [fill(one, Tenant("a")), fill(other, Tenant("b")), fill(one, Tenant("c"))] == [80, 9, 1]


def test_workers_share_a_tenants_limit(tmp_path):
    first, second = workers(tmp_path)
    release = first.take(Caller(tenant=Tenant("acme")))  # before it had a limit
    assert [fill(each, Tenant("acme", 2)) for each in (second, first)] == [1, 0]
    assert fill(first, Tenant("other", 2)) == fill(first, Tenant("acme", 2, id="later")) == 2

    async def run():
        with pytest.raises(LimitError, match="limit of 2"):
            async with second.hold(Caller(tenant=Tenant("acme", 2))):
                pass
        asyncio.get_running_loop().call_soon(release)
        async with second.hold(Caller(tenant=Tenant("acme", 2))):  # one is just ending
            pass

    asyncio.run(run())


def test_a_cut_reaches_any_wait_as_an_error_and_other_cancels_stay_cancels():
    open_requests = OpenRequests(Settings(), SharedNumbers())

    async def request():
        async with open_requests.hold(Caller()), asyncio.timeout(60), asyncio.TaskGroup() as group:
            await group.create_task(asyncio.Event().wait())

    async def stop():
        left, cut = asyncio.create_task(request()), asyncio.create_task(request())
        await asyncio.sleep(0)
        open_requests.stopping.set()
        with pytest.raises(StoppingError, match="is stopping"):
            await request()
        left.cancel()
        await asyncio.wait([left])
        assert left.cancelled() and not open_requests.idle.is_set()
        open_requests.cut_off()
        with pytest.raises(StoppingError, match="before this request was finished"):
            await cut
        assert open_requests.idle.is_set()

    asyncio.run(stop())


def test_the_oldest_objects_are_collected_when_the_last_request_ends():
    open_requests = OpenRequests(Settings(), SharedNumbers())

    async def two_requests():
        async with open_requests.hold(Caller()):
            async with open_requests.hold(Caller()):
                gc.collect(1)
            assert gc.get_count()[2]
        assert not gc.get_count()[2]

    asyncio.run(two_requests())
