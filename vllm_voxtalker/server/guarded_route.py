"""What all our HTTP routes have: limits, one shape of error, and an end when the client goes."""

import asyncio
import codecs
import time
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from vllm_voxtalker.errors import InvalidRequestError, OverloadedError, TooLargeError
from vllm_voxtalker.server.context import Context
from vllm_voxtalker.server.failures import (
    FAILURES,
    SlowRequestError,
    failure_response,
    schema_error,
)
from vllm_voxtalker.server.openai.schemas import check_json_size
from vllm_voxtalker.settings import Settings

# nginx's code for a client that left. Only the metrics see it, and would otherwise count a 500.
_CLIENT_LEFT = 499


class GuardedRoute(APIRoute):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = Context.of(scope)
        settings = context.service.settings
        client = _Client(receive, send, settings)
        try:
            _check_size(int(Headers(scope=scope).get("content-length", 0)), settings)
            with context.admission.hold() as take_bytes:
                await client.read_body(take_bytes)
                await client.serve(super().handle(scope, client.replay, client.send))
        except (OverloadedError, SlowRequestError, TooLargeError) as error:
            await failure_response(error)(scope, receive, send)
        except ClientDisconnect:
            if client.status is None:
                await Response(status_code=_CLIENT_LEFT)(scope, receive, send)
        if client.status != 200:
            context.collector.refused(len(client.body))

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handler(_QuickRequest(request.scope, request.receive))
            except FAILURES as error:
                return failure_response(error)
            except RequestValidationError as error:
                return failure_response(schema_error(error.errors()))
            except HTTPException as error:  # how FastAPI reports a body that it can't parse
                return failure_response(InvalidRequestError(error.detail))

        return answer


class _QuickRequest(Request):
    async def json(self) -> Any:
        body = await self.body()
        try:
            check_json_size(body)
        except InvalidRequestError as error:  # FastAPI would hide any other exception's message
            raise HTTPException(400, str(error)) from None
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))


class _Client:
    """The other end of one request."""

    def __init__(self, receive: Receive, send: Send, settings: Settings) -> None:
        self._receive = receive
        self._send = send
        self._settings = settings
        self.body = b""
        self._sending_since: float | None = None
        self._is_complete = False
        self.status: int | None = None

    async def read_body(self, take_bytes: Callable[[int], None]) -> None:
        parts, size, more = [], 0, True
        try:
            async with asyncio.timeout(self._settings.stall_seconds):
                while more:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    parts.append(message.get("body", b""))
                    size += len(parts[-1])
                    _check_size(size, self._settings)
                    take_bytes(len(parts[-1]))
                    more = message.get("more_body", False)
        except TimeoutError:
            raise SlowRequestError("The request's body did not arrive in time.") from None
        self.body = b"".join(parts)

    async def replay(self) -> Message:
        return {"type": "http.request", "body": self.body}

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        self._sending_since = time.monotonic()
        await self._send(message)
        self._sending_since = None
        self._is_complete = "body" in message and not message.get("more_body")

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Do `work`, but cancel it if the client leaves or stops reading."""
        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(self._watch(deadline))
                try:
                    await work
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ClientDisconnect from None

    async def _watch(self, deadline: asyncio.Timeout) -> None:
        while (patience := self._patience()) > 0:
            try:
                async with asyncio.timeout(patience):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                continue
        if not self._is_complete:  # the server also reports a finished response as a disconnect
            deadline.reschedule(0)

    def _patience(self) -> float:
        waited = 0 if self._sending_since is None else time.monotonic() - self._sending_since
        return self._settings.stall_seconds - waited


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        raise TooLargeError(
            f"The request is too large: the maximum is {settings.max_body_bytes} bytes."
        )
