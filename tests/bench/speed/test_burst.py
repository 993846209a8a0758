"""The burst's own counting, against a server of silence whose faults are known."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed import burst, command, shares
from vllm_voxtalker.bench.speed.burst import Arrival, Burst, BurstLog
from vllm_voxtalker.bench.speed.workload import Workload


def figures_of(*arrivals, **log):
    steady = [Arrival(tick, True, False, 0.02) for tick in range(burst.TICKS)]
    logs = [BurstLog(steady, lags=[0]), BurstLog(list(arrivals), **log)]
    return Burst(2, Workload(), 0).figures(logs)


def test_slices_and_the_time_to_recover():
    refused = [Arrival(tick, True, True, None) for tick in (9, 10, 11)]
    slow = [Arrival(14, True, False, 2.0)] * 7
    figures = figures_of(*refused, *slow, audio=Counter({0: 3000, 5: 3000, 6: 3000}))
    assert figures["refused_share"] == [0, 0.333, 0, 0, 0, 0]
    assert figures["first_audio_ms_p50"] == [20, 20, 2000, 20, 20, 20]
    assert figures["audio_s_per_s"] == [2, 1, 0, 0, 0, 0]
    assert (figures["recovery_seconds"], figures["settled_refused"]) == (3, 0)
    assert figures_of()["recovery_seconds"] == 0
    late = figures_of(*(Arrival(tick, True, True, None) for tick in (23, 24, 35)))
    assert (late["recovery_seconds"], late["settled_refused"]) == (None, 2)


def measure(scenario, routes, monkeypatch):
    monkeypatch.setattr(shares, "usable_cores", lambda: 4)
    monkeypatch.setattr(command, "BURST_REQUESTS", 30)
    monkeypatch.setattr(command, "CALLERS_IN_A_PROCESS", 1)

    async def run():
        (app := web.Application()).add_routes(routes)
        async with TestServer(app, host="127.0.0.1") as server:
            url = str(server.make_url(""))
            return await command.run(url, [scenario], workload=Workload(seconds=1.8))

    return asyncio.run(run())[scenario]


def test_two_processes_send_the_whole_load_and_count_each_fate(monkeypatch):
    asked = Counter()

    async def speak(request):
        patches = (await request.json())["max_new_tokens"]
        asked[patches] += 1
        place = asked[patches] if patches == burst.LONG_PATCHES else 0
        if place > 15:
            return web.Response(status=503, headers={"retry-after": "1"})
        reply = web.StreamResponse(
            headers={"content-type": MEDIA_TYPES["pcm"], "x-sample-rate": "8000"}
        )
        await reply.prepare(request)
        await reply.write(bytes(2560))
        await asyncio.sleep(1.5 * (place in (1, 2)))
        await reply.write(bytes(2560 * (patches - 1 - (place == 3))))
        return reply

    figures = measure("burst:50", [web.post("/v1/audio/speech", speak)], monkeypatch)
    assert asked == {burst.SHORT_PATCHES: 90, burst.LONG_PATCHES: 30}
    assert (figures["dry_streams"], figures["failed"]) == (2, 1)
    assert (figures["burst_refused_share"], figures["refused_share"]) == (0.5, [0] * 6)


def test_a_process_that_fails_before_the_start_ends_the_others_with_its_cause(monkeypatch):
    sockets = []

    async def accept_a_share(request):
        sockets.append(socket := web.WebSocketResponse())
        if len(sockets) > 2:
            return web.Response(status=401, text="No key.")
        await socket.prepare(request)
        async for _ in socket:
            pass
        return socket

    async def store(request):
        return web.Response()

    routes = [
        web.get("/v1/audio/speech/stream", accept_a_share),
        web.route("*", "/v1/audio/voices{name:.*}", store),
    ]
    with pytest.raises(CheckError, match="HTTP 401: No key"):
        measure("calls:2", routes, monkeypatch)
