"""What stands before every route that needs a key, ours or vLLM's, HTTP or WebSocket."""

import math
import time
from contextlib import suppress
from functools import partial

from starlette import status
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm_voxtalker.engine.front.app import is_for_operators, is_speech, needs_key
from vllm_voxtalker.entrypoints.server.failures import (
    FAILURES,
    ForbiddenError,
    UnknownKeyError,
    failure_response,
)
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import caller_of, secret_in_query
from vllm_voxtalker.entrypoints.server.tokens import is_token, read_token
from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant

_NO_KEY = "Send a key in a header: Authorization: Bearer KEY, or X-API-Key: KEY."
# A call may outlast the token that opened its socket, but a stolen token must not speak for ever.
SOCKET_GRACE_SECONDS = 3600


class Authentication:
    """Refuses an unknown key or token, and gives the caller its tenant."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._keys.are_needed and scope["type"] != "lifespan":
            key = _key_in(Headers(scope=scope))
            tenant = self._keys.owner_of(key)
            if tenant is None and (token := _token_in(scope, key)):
                app = await self._answer_for_token(scope, token)
            else:
                app = self._answer_for(scope, key, tenant)
        await app(scope, receive, send)

    async def _answer_for_token(self, scope: Scope, token: str) -> ASGIApp:
        try:
            key, expires = await read_token(token, self._keys.of)
            if not is_speech(scope):
                raise ForbiddenError("A token can only speak. This route needs a key.")
        except FAILURES as error:
            refusal = failure_response(error)
            refusal.headers["access-control-allow-origin"] = "*"  # or the page can't tell why
            return refusal
        caller_of(scope).has_token = True
        closes = expires + SOCKET_GRACE_SECONDS
        return self._answer_for(scope, key, self._keys.owner_of(key), closes)

    def _answer_for(
        self, scope: Scope, key: str, tenant: Tenant | None, closes: float = math.inf
    ) -> ASGIApp:
        caller = caller_of(scope)
        if tenant:
            caller.key, caller.key_owner = key, tenant.name
        if not needs_key(scope):
            return self._app
        if tenant is None:
            if not self._keys.has_tenants:
                return JSONResponse({"error": "Unauthorized"}, 401)  # vLLM's
            return failure_response(UnknownKeyError("This key is not known." if key else _NO_KEY))
        if self._keys.has_tenants:
            caller.tenant = tenant
        if tenant.name != OPERATOR and is_for_operators(scope):
            return failure_response(ForbiddenError("This route needs the operator's key."))
        if scope["type"] == "websocket" and (caller.tenant or caller.has_token):
            return partial(self._serve_socket, tenant, closes)
        return self._app

    async def _serve_socket(
        self, tenant: Tenant, closes: float, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A socket could outlive its key for ever, so each message is checked against it."""
        code, reason = status.WS_1008_POLICY_VIOLATION, ""
        caller = caller_of(scope)

        async def receive_while_known() -> Message:
            nonlocal reason
            message = await receive()
            if message["type"] == "websocket.receive":
                owner = self._keys.owner_of(caller.key)
                if owner is None or owner.unique_name != tenant.unique_name:
                    reason = "The key is revoked."
                elif time.time() > closes:
                    reason = "The token has expired."
                if reason:
                    return {"type": "websocket.disconnect", "code": code}
                if caller.tenant:
                    caller.tenant = owner  # its limits may have changed
            return message

        await self._app(scope, receive_while_known, send)
        if reason:
            caller.outcomes.add("refused")
            with suppress(OSError, RuntimeError):  # it is closed already
                await send({"type": "websocket.close", "code": code, "reason": reason})


def _key_in(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key if scheme.lower() == "bearer" else headers.get("x-api-key", "")


def _token_in(scope: Scope, key: str) -> str | None:
    """A browser can give a socket no header. A key in its URL still counts as none."""
    given = key or (secret_in_query(scope) if scope["type"] == "websocket" else "")
    return given if is_token(given) and needs_key(scope) else None
