"""What all our HTTP routes have: limits, one shape of error, and an end when the client goes."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from json import JSONDecodeError
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from vllm_voxtalker.entrypoints.server.bodies import check_fields, parse_json, read_form
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import (
    CLIENT_LEFT,
    FAILURES,
    FailureReply,
    SlowRequestError,
    failure_response,
    not_json,
    report,
    schema_error,
)
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.errors import InvalidRequestError, StoppingError, TooLargeError
from vllm_voxtalker.settings import Settings

_SKIP_SECONDS = 0.5
_JSON_TYPE = re.compile(r"\s*application/([^;]*\+)?json\s*(;|$)", re.IGNORECASE)


class _AnyName(PathConvertor):
    regex = "(?s:.*)"  # with slashes and line breaks, so that every miss gets our own 404


register_url_convertor("voice_name", _AnyName())


def guarded_router(tag: str, prefix: str = "") -> APIRouter:
    failures: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": FailureReply, "description": "The request can't be used."},
        "5XX": {"model": FailureReply, "description": "The server is full (503), or failed."},
    }
    return APIRouter(prefix=prefix, route_class=GuardedRoute, responses=failures, tags=[tag])


class GuardedRoute(APIRoute):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in self.methods:  # OPTIONS has no key, so it must hold nothing
            await super().handle(scope, receive, send)
            return
        context = Context.of(scope)
        settings, caller = context.pipeline.settings, caller_of(scope)
        client = _Client(receive, send, settings)
        try:
            _check_size(int(Headers(scope=scope).get("content-length", 0)), settings)
            async with context.open_requests.hold(caller) as take_bytes:
                await client.read_body(take_bytes)
                answer = super().handle if self._json_model is None else self._answer_json
                await client.serve(answer(scope, client.replay, client.send))
        except StoppingError as error:
            if client.status is None:
                await client.skip_body()
                await failure_response(error)(scope, receive, send)
            else:
                report(error, caller)  # for the request's line in the log
        except FAILURES as error:
            await failure_response(error)(scope, receive, send)
        except ClientDisconnect:
            if client.status is None:
                await Response(status_code=CLIENT_LEFT)(scope, receive, send)
        if client.status != 200:
            context.collector.refused(len(client.body))

    @cached_property
    def _json_model(self) -> type[BaseModel] | None:
        """Of an endpoint whose parameters are `body` and the HTTP request."""
        return self.endpoint.__annotations__.get("body")

    async def _answer_json(self, scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's general way to call an endpoint would be a tenth of a short request's cost."""
        assert self._json_model is not None
        request = _QuickRequest(scope, receive)
        try:
            is_json = _JSON_TYPE.match(request.headers.get("content-type", ""))
            fields = await parse_json(body) if is_json and (body := await request.body()) else None
            if not isinstance(fields, dict):
                raise InvalidRequestError("Send a JSON object as application/json.")
            response = await self.endpoint(self._json_model.model_validate(fields), request)
        except FAILURES as error:
            response = failure_response(error)
        except ValidationError as error:
            response = failure_response(schema_error(error.errors(include_input=False), depth=0))
        except JSONDecodeError as error:
            response = failure_response(not_json(error.msg))
        await response(scope, receive, send)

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
                if isinstance(error.__cause__, InvalidRequestError):
                    return failure_response(error.__cause__)
                return failure_response(InvalidRequestError(error.detail))

        return answer


class _QuickRequest(Request):
    async def body(self) -> bytes:
        return (await self.receive())["body"]  # Starlette would copy it

    async def form(self, **_: Any) -> Any:  # type: ignore[override]
        form = await read_form(self)
        check_fields(form, [field.alias for field in self.scope["route"].dependant.body_params])
        return form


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

    async def skip_body(self) -> None:
        """To close a connection with bytes unread would reset it, and lose the reply."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SKIP_SECONDS):
                while not self.body and (await self._receive()).get("more_body"):
                    pass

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
