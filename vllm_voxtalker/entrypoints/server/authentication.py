"""What stands before every route that needs a key, ours or vLLM's, HTTP or WebSocket."""

from contextlib import suppress
from functools import partial

from starlette import status
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm_voxtalker.engine.front.middleware import is_for_operators, needs_key
from vllm_voxtalker.entrypoints.server.failures import (
    ForbiddenError,
    UnknownKeyError,
    failure_response,
)
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant

_NO_KEY = "Send a key in a header: Authorization: Bearer KEY, or X-API-Key: KEY."


class Authentication:
    """Refuses an unknown key, and gives the caller its tenant."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_checked = self._keys.are_needed and scope["type"] != "lifespan"
        await (self._answer_for(scope) if is_checked else self._app)(scope, receive, send)

    def _answer_for(self, scope: Scope) -> ASGIApp:
        key = _key_in(Headers(scope=scope))
        tenant = self._keys.owner_of(key)
        caller_of(scope).key_owner = tenant.name if tenant else None
        if not needs_key(scope):
            return self._app
        if not self._keys.has_tenants:
            return self._app if tenant else JSONResponse({"error": "Unauthorized"}, 401)  # vLLM's
        if tenant is None:
            problem = "This key is not known." if key else _NO_KEY
            return failure_response(UnknownKeyError(problem))
        caller_of(scope).tenant = tenant
        if tenant.name != OPERATOR and is_for_operators(scope):
            return failure_response(ForbiddenError("This route needs the operator's key."))
        if scope["type"] == "websocket":
            return partial(self._serve_socket, key, tenant)
        return self._app

    async def _serve_socket(
        self, key: str, tenant: Tenant, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A socket could outlive its key for ever, so each message is checked against it."""
        code, is_revoked = status.WS_1008_POLICY_VIOLATION, False
        caller = caller_of(scope)

        async def receive_while_known() -> Message:
            nonlocal is_revoked
            message = await receive()
            if message["type"] == "websocket.receive":
                owner = self._keys.owner_of(key)
                if is_revoked := owner is None or owner.unique_name != tenant.unique_name:
                    return {"type": "websocket.disconnect", "code": code}
                caller.tenant = owner  # its limits may have changed
            return message

        await self._app(scope, receive_while_known, send)
        if is_revoked:
            caller.outcomes.add("refused")
            with suppress(OSError, RuntimeError):  # it is closed already
                await send(
                    {"type": "websocket.close", "code": code, "reason": "The key is revoked."}
                )


def _key_in(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key if scheme.lower() == "bearer" else headers.get("x-api-key", "")
