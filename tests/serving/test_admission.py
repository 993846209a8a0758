"""Recovery and fairness: the real gate before a simulated GPU and event loop."""

import asyncio
import gc
import itertools
import math
import random
import statistics
import time
import weakref
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from fastapi import Response
from fastapi.testclient import TestClient
from prometheus_client import REGISTRY

from tests.serving.requests import MP3, PCM, request_for
from tests.support.simulation import Simulation
from vllm_voxtalker.allocator import OBJECTS_BETWEEN_COLLECTIONS, OBJECTS_IN_OVERLOAD
from vllm_voxtalker.engine.shared.scheduling import EngineCapacity, Urgency
from vllm_voxtalker.entrypoints.server.request_log import RequestLog
from vllm_voxtalker.entrypoints.server.shedding import Shedding
from vllm_voxtalker.errors import OverloadedError, StorageError
from vllm_voxtalker.serving.admission import Admission
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.gpu_load import GpuLoad
from vllm_voxtalker.serving.request import Sending

PATCH = 0.16
WORK_PER_SECOND = 68_000  # about an H200's
# The event loop's seconds for a request's arrival, its reading, its start and each of its chunks.
QUICK_LOOP, SLOW_LOOP = (0, 0, 0, 0), (300e-6, 600e-6, 600e-6, 200e-6)


@dataclass
class Outcome:
    at: float
    tenant: str | None
    patches: int
    wait: float = 0.0
    refusal: str | None = None
    underruns: int = 0
    ended: float = 0.0


class Encoders:
    """They have capacity for a hundred streams."""

    busy_seconds = 0

    def __init__(self):
        self.streams = set()

    @property
    def load(self):
        return len(self.streams) / 100

    def expect(self, owner, output):
        if not output.is_cheap:
            self.streams.add(owner)

    def stop_expecting(self, owner):
        self.streams.discard(owner)


class Server:
    """An engine makes a patch for each of its first `slots` takes in a step, beside the loop."""

    def __init__(self, simulation, costs=QUICK_LOOP, slots=512, folder=None, workers=1, **options):
        self._simulation, self._costs, self._slots = simulation, costs, slots
        self.encoders = Encoders()
        self.gates = []
        for worker in range(workers):
            numbers = SharedNumbers(worker, workers, folder)
            gpu = GpuLoad(numbers, slots, 1)
            self.gates.append(Admission(gpu, self.encoders, numbers, 2, **options))
        self.takes, self.outcomes, self.most_takes = {}, [], 0
        self._ids, self._began = itertools.count(), simulation.now
        self._step_ends = None

    @property
    def now(self):
        return self._simulation.now - self._began

    async def ask(self, patches, tenant=None, at=None, worker=0, writing=0, **fields):
        """On a socket, the first sentence takes `writing` seconds to come."""
        request, gate = request_for(tenant=tenant, **fields), self.gates[worker]
        self.outcomes.append(outcome := Outcome(self.now if at is None else at, tenant, patches))
        self._simulation.work(self._costs[0])
        try:
            if writing:
                await gate.before_utterance(request.caller.tenant_id)
                await asyncio.sleep(outcome.at + writing - self.now)
            elif gate.is_crowded:
                await gate.before_reading(request.caller.tenant_id)
            self._simulation.work(self._costs[1])
            async with gate.admit(request):
                self._simulation.work(self._costs[2])
                await self.take(gate, request, outcome)
        except OverloadedError as error:
            outcome.refusal = error.cause
        outcome.underruns, outcome.ended = request.clock.underruns, self.now
        return outcome

    async def take(self, gate, request, outcome):
        if is_batch := request.sending.is_file:
            await gate.background_slot(request)
        take = SimpleNamespace(left=outcome.patches, made=0, work=request.work, new=asyncio.Event())
        self.takes[name := str(next(self._ids))] = take
        self.most_takes = max(self.most_takes, len(self.takes))
        if self._step_ends is None:
            self._launch(time.monotonic())
        capacity = EngineCapacity(self._slots, 0.128 * WORK_PER_SECOND, WORK_PER_SECOND)
        with gate.gpu.running(name, request, Urgency.BACKGROUND if is_batch else Urgency.OPENING):
            while take.left or take.made:
                await take.new.wait()
                take.new.clear()
                self._simulation.work(self._costs[3])
                outcome.wait = outcome.wait or self.now - outcome.at
                gate.gpu.note(take.made * take.work, capacity)
                request.clock.add(take.made * PATCH, time.monotonic())
                take.made = 0

    def _launch(self, now):
        self._step = dict(itertools.islice(self.takes.items(), self._slots))
        self._step_ends = None
        if self._step:
            work = sum(take.work for take in self._step.values())
            self._step_ends = now + 0.003 + work / WORK_PER_SECOND
            asyncio.get_running_loop().call_at(self._step_ends, self._end_step)

    def _end_step(self):
        for name, take in self._step.items():
            take.left, take.made = take.left - 1, take.made + 1
            take.new.set()
            if not take.left:
                del self.takes[name]
        self._launch(self._step_ends)  # the engine doesn't wait for the loop

    async def arrivals(self, rate, start, end, patches, **fields):
        rng, loop, tasks = random.Random(f"{rate} {start}"), asyncio.get_running_loop(), []
        for at in sorted(rng.uniform(start, end) for _ in range(round(rate * (end - start)))):
            tasks.append(loop.create_task(self._ask_at(at, patches, fields)))
        return await asyncio.gather(*tasks)

    async def _ask_at(self, at, patches, fields):
        await asyncio.sleep(at - self.now)
        return await self.ask(patches, at=at, **fields)

    def audio_rate(self, start, end, tenant=None):
        served = (each for each in self.outcomes if not each.refusal and start <= each.ended < end)
        return sum(each.patches for each in served if each.tenant == tenant) * PATCH / (end - start)


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch)


def run(simulation, *loads):
    async def main():
        return await asyncio.gather(*loads)

    return simulation.run(main())


def is_normal(outcomes):
    waits = [each.wait for each in outcomes]
    return not any(each.refusal for each in outcomes) and statistics.median(waits) < 0.1


@pytest.mark.parametrize(("costs", "rate"), [(QUICK_LOOP, 400), (SLOW_LOOP, 200)])
def test_a_burst_is_over_in_seconds_and_starves_no_stream(simulation, costs, rate):
    server = Server(simulation, costs)
    short, _ = run(simulation, server.arrivals(rate, 0, 11, 8), server.arrivals(2400, 1, 1.5, 20))
    assert any(each.refusal for each in server.outcomes)
    assert is_normal([each for each in short if each.at > 1.5 + 5])
    assert not any(each.underruns for each in server.outcomes)


@pytest.mark.parametrize(
    ("costs", "rate", "cause"), [(QUICK_LOOP, 1000, "gpu"), (SLOW_LOOP, 500, "event_loop")]
)
def test_overload_is_refused_at_no_cost_to_the_rest(simulation, costs, rate, cause):
    async def clients(count, seconds):
        async def client():
            while server.now < seconds:
                await server.ask(8)

        await asyncio.gather(*(client() for _ in range(count)))

    server = Server(simulation, costs)
    run(simulation, clients(200, 2))
    assert not any(each.refusal for each in server.outcomes)
    peak = server.audio_rate(0.5, 2)

    server = Server(simulation, costs)
    over, after = run(simulation, server.arrivals(rate, 0, 9, 8), server.arrivals(100, 9, 15, 8))
    assert min(server.audio_rate(start, start + 2) for start in (3, 5, 7)) > 0.85 * peak
    assert {each.refusal for each in over} == {None, cause}
    assert not any(each.underruns for each in server.outcomes)
    # Those who are served are served at once, not at the end of their deadline.
    assert statistics.median(e.wait for e in over if e.at > 7 and not e.refusal) < 0.4
    assert is_normal([each for each in after if each.at > 9 + 5])


def test_a_loop_that_falls_behind_sheds_before_its_queue_is_as_long_as_the_deadline(simulation):
    server = Server(simulation, SLOW_LOOP)
    (outcomes,) = run(simulation, server.arrivals(500, 0, 4, 8))
    assert 1 < min(each.ended for each in outcomes if each.refusal) < 2.5


def test_a_full_loop_reads_only_the_utterances_that_it_can_say(simulation):
    server = Server(simulation, SLOW_LOOP)
    over, after = run(
        simulation,
        server.arrivals(500, 0, 14, 8, writing=0.4),
        server.arrivals(100, 14, 20, 8, writing=0.4),
    )
    rates = [server.audio_rate(at / 2, at / 2 + 0.5) for at in range(14, 28)]
    assert min(rates) > 0.85 * max(rates)
    settled = [each for each in over if each.at > 7]
    assert max(each.wait for each in settled) < 1
    assert min(each.ended - each.at for each in settled if each.refusal) >= 2
    assert not any(each.underruns for each in server.outcomes)
    assert all(0 < each.wait < 0.45 for each in after if each.at > 14 + 5)


def test_a_loop_that_sheds_names_the_gpu_once_that_is_what_its_queue_waits_for(simulation):
    server = Server(simulation, SLOW_LOOP, slots=64)
    first, later = run(
        simulation, server.arrivals(900, 0, 4, 2), server.arrivals(100, 3, 14, 400, writing=0.1)
    )
    assert "event_loop" in {each.refusal for each in first}
    assert {each.refusal for each in later if each.at > 10} - {None} == {"gpu"}


def test_a_long_wait_for_the_gpu_does_not_hide_a_loop_that_then_falls_behind(simulation):
    server = Server(simulation, slots=1)

    async def falls_behind():
        await asyncio.sleep(6)
        server.gates[0].gpu.live = lambda started=0: 0
        while server.now < 8 and not server.gates[0].is_loop_full:
            simulation.work(0.1)
            await asyncio.sleep(0)
        return server.gates[0].is_loop_full

    assert run(simulation, server.arrivals(50, 0, 8, 400), falls_behind())[1]


def test_a_refused_request_is_freed_with_no_collection(simulation, no_collector):
    server = Server(simulation, slots=1)

    async def refused():
        request = request_for()
        with pytest.raises(OverloadedError):
            async with server.gates[0].admit(request):
                pass
        return weakref.ref(request)

    assert run(simulation, server.ask(2000), refused())[1]() is None


def test_a_tenant_that_cannot_be_counted_holds_up_no_other(simulation, tmp_path):
    (folder := tmp_path / "counts").mkdir()
    server = Server(simulation, slots=1, folder=folder)

    async def uncounted():
        await asyncio.sleep(0.01)
        folder.rename(tmp_path / "gone")  # like a full disk, it takes no new file
        with pytest.raises(StorageError):
            await asyncio.wait_for(server.ask(20, "new"), 10)

    *served, _ = run(simulation, server.ask(100), server.ask(20), uncounted())
    assert [each.refusal for each in served] == [None, None] and served[1].wait < 1


def test_a_long_pass_makes_the_loop_unsteady_for_some_seconds(simulation):
    server = Server(simulation)
    (gate,) = server.gates

    async def after_a_pass(seconds):
        async with gate.admit(request_for()):
            simulation.work(seconds)
            await asyncio.sleep(1)
        return gate.is_loop_unsteady

    async def main():
        return [await after_a_pass(seconds) for seconds in (0.03, 0.1, *[0] * 5)]

    assert simulation.run(main()) == [False, *[True] * 4, False, False]


@pytest.mark.parametrize(
    ("usual", "in_overload"), [(OBJECTS_BETWEEN_COLLECTIONS, OBJECTS_IN_OVERLOAD), (0, 0)]
)
def test_a_full_loop_puts_off_collections_and_is_unsteady_until_it_has_made_them(
    simulation, request, usual, in_overload
):
    server = Server(simulation, SLOW_LOOP)
    (gate,) = server.gates
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(usual, 1, 100)

    async def look():
        watcher, seen = asyncio.create_task(gate.watch(server.takes)), []
        while server.now < 20:
            seen.append((gc.get_threshold(), gate.is_loop_unsteady))
            await asyncio.sleep(0.05)
        watcher.cancel()
        return seen

    seen = run(simulation, look(), server.arrivals(600, 1, 12, 2))[0]
    assert seen[0] == seen[-1] == ((usual, 1, 100), False)
    assert ((in_overload, 1, 100), True) in seen
    assert all(is_unsteady for (young, *_), is_unsteady in seen if young != usual)


def test_a_queue_that_can_be_served_in_time_is_served_in_order(simulation):
    server = Server(simulation, slots=4)
    outcomes = run(simulation, *(server.ask(20) for _ in range(40)))
    assert [each.wait for each in outcomes] == sorted(each.wait for each in outcomes)
    assert not any(each.refusal for each in outcomes) and server.most_takes == 4


def test_costly_requests_are_admitted_by_their_work(simulation):
    server = Server(simulation)
    (outcomes,) = run(simulation, server.arrivals(200, 0, 5, 20, steps=50))
    assert any(each.refusal for each in outcomes) and not any(each.underruns for each in outcomes)
    assert 160 < server.most_takes < 180


@pytest.mark.parametrize("workers", [1, 2])
def test_a_flood_leaves_another_tenant_alone_and_two_floods_share(simulation, tmp_path, workers):
    def serve(*loads):
        (folder := tmp_path / str(simulation.now)).mkdir()
        server = Server(simulation, slots=64, workers=workers, folder=folder)
        arrivals = (
            server.arrivals(rate, 0, 6, patches, tenant=name, worker=index % workers)
            for index, (name, rate, patches) in enumerate(loads)
        )
        outcomes = run(simulation, *arrivals)
        assert server.most_takes <= 64
        return server, outcomes

    # Its requests outlast the others' deadline, so that taking turns would not be enough.
    _, (_, modest) = serve(("flood", 200, 400), ("modest", 10, 8))
    assert is_normal(modest) and max(each.wait for each in modest) < 0.1
    server, _ = serve(("flood", 800, 20), ("smaller flood", 200, 20))
    rates = [server.audio_rate(2, 6, name) for name in ("flood", "smaller flood")]
    assert min(rates) > 0.7 * max(rates)


def test_tenants_share_a_full_event_loop(simulation):
    server = Server(simulation, SLOW_LOOP)
    loads = (server.arrivals(rate, 0, 5, 8, tenant=name) for name, rate in (("a", 600), ("b", 30)))
    flood, modest = run(simulation, *loads)
    assert any(each.refusal for each in flood) and not any(each.refusal for each in modest)


def test_shedding_answers_a_speech_request_unread_and_lets_all_else_pass():
    async def inner(scope, receive, send):
        await Response()(scope, receive, send)

    (gate,) = Server(SimpleNamespace(now=0)).gates
    crowd = SimpleNamespace(waiting=range(100), cause="event_loop")
    gate._loop_full_until, gate._live_queues = math.inf, lambda tenant: [crowd]
    client = TestClient(RequestLog(Shedding(inner, gate)))
    for path in ("/v1/audio/speech", "/cartesia/tts/bytes", "/cartesia/tts/sse"):
        assert client.post(path).headers["retry-after"] == "1"
        assert client.post(path, headers={"origin": "http://page.test"}).status_code == 200
    for path in ("/v1/audio/speech/batch", "/v1/audio/voices", "/ping"):
        assert client.post(path).status_code == 200


def test_full_encoders_bar_only_those_who_need_one(simulation):
    server = Server(simulation, is_real_time=False)
    server.encoders.streams.update(range(100))
    encoded, raw = run(simulation, server.ask(8, output=MP3), server.ask(8, output=PCM))
    assert (encoded.refusal, raw.refusal) == ("encoders", None)
    assert encoded.ended == pytest.approx(2, abs=0.01) and raw.wait < 0.02


def test_an_engine_that_is_not_real_time_is_waited_for_within_vllms_own_limit(simulation):
    server = Server(simulation, slots=1, is_real_time=False, most_queued=3)
    outcomes = run(simulation, *(server.ask(2000) for _ in range(4)))
    assert [each.refusal for each in outcomes] == [None, None, None, "gpu"]
    assert outcomes[2].wait > 10


def test_a_client_that_leaves_the_queue_takes_no_turn(simulation):
    server = Server(simulation, slots=1)

    async def main():
        first, left, last = (asyncio.create_task(server.ask(100)) for _ in range(3))
        await asyncio.sleep(0.01)
        left.cancel()
        return await first, await last

    first, last = simulation.run(main())
    assert last.wait == pytest.approx(first.ended, abs=0.01)
    assert not server.gates[0]._queues


def test_the_load_follows_demand_and_is_one_when_full(simulation):
    def load_at(rate, costs=QUICK_LOOP):
        server = Server(simulation, costs)

        async def read():
            watcher = asyncio.create_task(server.gates[0].watch(server.takes))
            await asyncio.sleep(3.5)
            watcher.cancel()
            return REGISTRY.get_sample_value("voxtalker_load")

        return run(simulation, read(), server.arrivals(rate, 0, 4, 8))[0]

    full = WORK_PER_SECOND / 12 / 8
    assert [load_at(share * full) for share in (0, 0.25, 0.75, 1.5)] == pytest.approx(
        [0, 0.25, 0.75, 1], abs=0.06
    )
    assert load_at(150, SLOW_LOOP) == pytest.approx(0.45, abs=0.06)


def test_a_take_that_the_engine_has_finished_holds_no_slot_though_nobody_reads_it(simulation):
    server = Server(simulation, slots=1)
    (gate,) = server.gates

    async def main():
        watcher = asyncio.create_task(gate.watch(server.takes))
        with gate.gpu.running("stalled", request_for(), Urgency.OPENING):
            outcome = await server.ask(8)
        watcher.cancel()
        return outcome

    assert (simulation.run(main()).refusal, gate.gpu.takes) == (None, 0)


def play_batches(simulation, slots, *batches):
    """An item is a name and its count of takes. Returns their order, and the most at once."""
    server, order = Server(simulation, slots=2 * slots), []
    (gate,) = server.gates

    async def say(item):
        for _ in range(item[1]):
            await server.take(gate, request_for(sending=Sending.BATCH), Outcome(0, None, 20))
            order.append(item[0])
        return item

    assert run(simulation, *(gate.run_batch(None, say, items) for items in batches)) == list(
        batches
    )
    return "".join(order), server.most_takes


def test_a_small_batch_waits_for_neither_a_large_one_nor_a_long_item(simulation):
    order, most = play_batches(simulation, 1, [("a", 1)] * 64, [("b", 1)])
    assert (order.index("b"), most) == (1, 1)
    assert play_batches(simulation, 1, [("a", 5)], [("b", 2)]) == ("ababaaa", 1)


def test_a_batch_alone_gets_half_of_the_slots_and_many_get_no_more(simulation):
    assert play_batches(simulation, 4, [("a", 2)] * 16)[1] == 4
    assert play_batches(simulation, 4, *([(name, 2)] * 4 for name in "abcdefgh"))[1] == 4


@pytest.mark.parametrize("sending", [Sending.BATCH, Sending.WHOLE])
def test_background_work_is_shared_by_tenant_not_by_request(simulation, sending):
    server, done = Server(simulation, slots=8), {"few": 0, "many": 0}
    (gate,) = server.gates

    async def say(tenant):
        while server.now < 3:
            await server.take(gate, request_for(PCM, sending, tenant), Outcome(0, tenant, 20))
            done[tenant] += server.now < 3

    if sending is Sending.BATCH:
        loads = [gate.run_batch(name, say, [name] * 8) for name in ["few", *["many"] * 23]]
    else:
        loads = map(say, ["few"] * 8 + ["many"] * 80)
    run(simulation, *loads)
    assert min(done.values()) > 0.7 * max(done.values())


def test_idle_requests_cost_their_tenant_no_share(simulation):
    server = Server(simulation, slots=48)

    async def main():
        async with AsyncExitStack() as idle:
            for _ in range(50):
                await idle.enter_async_context(server.gates[0].admit(request_for(tenant="b")))
            flood = server.arrivals(200, 0, 4, 100, tenant="a")
            return await asyncio.gather(flood, server.arrivals(5, 1, 4, 8, tenant="b"))

    assert is_normal(simulation.run(main())[1])


def test_a_burst_counts_in_the_encoders_from_its_admission(simulation):
    server = Server(simulation)
    run(simulation, *(server.ask(20, output=MP3) for _ in range(400)))
    assert 100 <= server.most_takes <= 104


def test_pieces_are_made_ahead_only_while_half_of_the_gpu_is_spare():
    gpu = GpuLoad(SharedNumbers(), 8, 1)
    with gpu.running("a", request_for(), Urgency.OPENING):
        assert gpu.has_spare
        gpu.note(0, EngineCapacity(2))
        assert not gpu.has_spare
        gpu.note(0, EngineCapacity(8, work_in_a_step=20))
        assert not gpu.has_spare
