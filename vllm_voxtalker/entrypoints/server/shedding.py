"""Asks the gate before a speech request is read, while others are waiting there."""

from collections.abc import Awaitable

from starlette.types import ASGIApp, Receive, Scope, Send

from vllm_voxtalker.entrypoints.server.failures import failure_response
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.admission import Admission

_SPEECH_PATHS = "/audio/speech", "/tts/bytes", "/tts/sse"


class Shedding:
    """Stands outside vLLM's middleware, which is much of a refusal's cost.

    A browser's request is not shed, as its page could not read an answer that has no CORS headers.
    """

    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app, self._admission = app, admission

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_speech = scope.get("method") == "POST" and scope["path"].endswith(_SPEECH_PATHS)
        app = self._in_a_crowd if is_speech and self._admission.is_crowded else self._app
        return app(scope, receive, send)

    async def _in_a_crowd(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, may_shed = self._app, all(name != b"origin" for name, _ in scope["headers"])
        try:
            await self._admission.before_reading(caller_of(scope).tenant_id, may_shed)
        except OverloadedError as refusal:
            app = failure_response(refusal)
        await app(scope, receive, send)
