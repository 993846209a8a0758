import asyncio
import weakref
from types import SimpleNamespace

import pytest
from fastapi import WebSocket

from tests.serving.requests import request_for
from vllm_voxtalker.entrypoints.openai.socket_routes import SpeechSession
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.sockets import session
from vllm_voxtalker.entrypoints.server.sockets.outbox import Outbox
from vllm_voxtalker.errors import DisconnectedError
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.metrics import accounted
from vllm_voxtalker.serving.open_requests import OpenRequests
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings


def test_a_session_whose_client_has_left_is_freed_with_no_collection(no_collector, monkeypatch):
    monkeypatch.setattr(session, "caller_of", lambda scope: Caller())
    monkeypatch.setattr("vllm_voxtalker.serving.open_requests.collect_while_idle", lambda: None)
    context = Context(
        SimpleNamespace(settings=Settings()), OpenRequests(Settings(), SharedNumbers()), []
    )
    scope = {"type": "websocket", "app": SimpleNamespace(state=SimpleNamespace(voxtalker=context))}

    async def serve():
        received, sent = asyncio.Queue(), asyncio.Queue()
        for event in ("connect", "disconnect"):
            received.put_nowait({"type": f"websocket.{event}", "code": 1000})
        served = SpeechSession(WebSocket(scope, received.get, sent.put))
        await served.serve()
        assert sent.get_nowait()["type"] == "websocket.accept"
        return weakref.ref(served)

    assert asyncio.run(serve())() is None


def test_a_client_that_leaves_as_audio_is_sent_has_aborted_and_is_no_error_of_ours():
    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        if message["type"] == "websocket.send":
            raise ConnectionResetError

    async def speak():
        await (socket := WebSocket({"type": "websocket"}, receive, send)).accept()
        for request in (request_for(), request_for()):  # the second finds it closed already
            with pytest.raises(DisconnectedError), accounted(request):
                await Outbox(socket).send({"type": "websocket.send", "bytes": b"audio"})
            assert request.outcome == "abort"

    asyncio.run(speak())
