"""Every request's id, and one line in the log for each that needs a key."""

import json
import logging
import re
import time
from collections.abc import Awaitable
from itertools import islice
from secrets import token_hex

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm_voxtalker.engine.front.app import needs_key
from vllm_voxtalker.entrypoints.server.failures import CLIENT_LEFT, outcome_of
from vllm_voxtalker.serving.metrics import count_request
from vllm_voxtalker.serving.request import Caller

logger = logging.getLogger("vllm.voxtalker.requests")

_CALLER = "voxtalker.caller"
_SECRET = "voxtalker.secret"
_HEADER = b"x-request-id"
# Visible ASCII with no quote or backslash, which is one word in the log whatever it holds.
_USABLE_ID = re.compile(rb"[!#-\[\]-~]{1,200}")
_KEY_IN_QUERY = re.compile(rb"(?<![^&])(api_key|access_token)=([^&]*)")
_OPENINGS = frozenset(("http.response.start", "websocket.accept", "websocket.http.response.start"))
_WORST_FIRST = ("error", "refused", "abort", "length")
_VOICES_IN_A_LINE = 8


class RequestLog:
    """Stands outside all else, so that it sees every refusal and every crash."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if (query := scope.get("query_string")) and (found := _KEY_IN_QUERY.search(query)):
            # Some clients put their key or token there, and uvicorn logs from this very scope.
            scope[_SECRET] = found[2].decode("latin-1")
            scope["query_string"] = _KEY_IN_QUERY.sub(rb"\1=hidden", query)
        caller = scope[_CALLER] = Caller(_id_of(scope))
        status = CLIENT_LEFT

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] in _OPENINGS:
                status = message.get("status", 101)
                headers = [*(message.get("headers") or ()), (_HEADER, caller.request_id.encode())]
                message = {**message, "headers": headers}
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except BaseException:
            caller.outcomes.add("error")
            raise
        finally:
            if needs_key(scope):
                outcome = _outcome(caller, status)
                count_request(caller, outcome)
                logger.info("%s", _line(caller, scope, status, outcome))


def caller_of(scope: Scope) -> Caller:
    return scope[_CALLER]


def secret_in_query(scope: Scope) -> str:
    """The `access_token` or `api_key` that the URL came with."""
    return scope.get(_SECRET, "")


def _id_of(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == _HEADER and _USABLE_ID.fullmatch(value):
            return value.decode()
    return token_hex(16)


def _outcome(caller: Caller, status: int) -> str:
    if status == CLIENT_LEFT:
        caller.outcomes.add("abort")
    elif status >= 400:
        caller.outcomes.add(outcome_of(status))
    return next((each for each in _WORST_FIRST if each in caller.outcomes), "ok")


def _line(caller: Caller, scope: Scope, status: int, outcome: str) -> str:
    """The route is its pattern, and the voices are ones that exist: the rest is the user's text."""
    route = getattr(scope.get("route"), "path_format", "-")
    voices = ",".join(islice(caller.voices, _VOICES_IN_A_LINE))
    first_audio = "-" if caller.first_audio_seconds is None else f"{caller.first_audio_seconds:.3f}"
    return (
        f"request id={caller.request_id} tenant={caller.tenant_name or '-'} "
        f"method={scope.get('method', 'SOCKET')} route={route} status={status} outcome={outcome} "
        f"voice={json.dumps(voices) if voices else '-'} characters={caller.characters} "
        f"audio_seconds={caller.audio_seconds:.2f} first_audio_seconds={first_audio} "
        f"seconds={time.monotonic() - caller.arrived:.3f} "
        f"delivered_seconds={caller.delivered_seconds:.2f}"
    )
