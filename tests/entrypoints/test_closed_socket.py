import asyncio
import weakref
from types import SimpleNamespace

from fastapi import WebSocket

from vllm_voxtalker.entrypoints.openai.socket_routes import SpeechSession
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.sockets import session
from vllm_voxtalker.serving.counters import SharedNumbers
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
