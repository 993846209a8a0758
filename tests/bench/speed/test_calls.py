"""The call benchmark's own counting, against a socket whose delays are known."""

import asyncio

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

from vllm_voxtalker.bench.speed import calls
from vllm_voxtalker.bench.speed.workload import Workload

RATE = 8000


def play(first_after=0.0, stall=0.0, seconds=0.5, errors=()):
    """Each turn gets 0.1 s of audio, and after `stall` the rest."""
    errors = iter(errors)

    async def answer(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for frame in socket:
            if frame.json()["type"] == "input.cancel":
                await socket.send_json({"type": "audio.cancelled"})
            elif frame.json()["type"] == "input.done" and (error := next(errors, None)):
                await socket.send_json({"type": "error", "message": error})
                await socket.send_json({"type": "session.done"})
            elif frame.json()["type"] == "input.done":
                await socket.send_json({"type": "audio.start", "sample_rate": RATE})
                for wait, length in ((first_after, 0.1), (stall, seconds - 0.1)):
                    await asyncio.sleep(wait)
                    await socket.send_bytes(bytes(2 * round(length * RATE)))
                await socket.send_json({"type": "session.done"})
        return socket

    async def run():
        (app := web.Application()).router.add_get("/", answer)
        async with TestServer(app, host="127.0.0.1") as server, ClientSession() as session:
            bench = calls.Calls(4, Workload(sentences=("Red blue.",), seconds=2))
            return await bench.run(lambda: session.ws_connect(server.make_url("/")), {})

    return calls.call_figures([asyncio.run(run())])


def test_late_first_audio_and_a_stall_are_counted(monkeypatch):
    monkeypatch.setattr(calls, "BARGE_IN_SHARE", 0)
    figures = play(first_after=0.2, stall=0.5)
    assert figures["first_audio_ms_p50"] >= 200
    assert figures["dry_streams"] >= figures["turns"] > 0 == figures["cancels"]
    assert figures["turn_seconds"] == pytest.approx(0.5) and 0 < figures["hearing"] <= 4.1


def test_refusals_are_told_from_failures_and_counted_only_in_the_window():
    full = "The server is full. Try again soon."
    figures = play(errors=["It died.", full, *[None, full] * 100])
    assert figures["failed"] == 1 <= figures["refused"] <= figures["turns"] + 1


def test_barge_ins_are_cancelled_and_answered(monkeypatch):
    monkeypatch.setattr(calls, "BARGE_IN_SHARE", 1)
    monkeypatch.setattr(calls, "WORD_SECONDS", 0.1)
    figures = play(seconds=5)
    assert figures["cancels"] > 0 == figures["failed"]
    assert figures["cancel_to_last_frame_ms_max"] == 0 <= figures["cancel_to_answer_ms_p95"]
