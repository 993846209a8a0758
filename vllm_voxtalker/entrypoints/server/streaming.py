"""Bodies that go out over HTTP as they are made, in any protocol."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

import orjson
from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from vllm_voxtalker.entrypoints.server.failures import FAILURES, Failure, failure_response, report
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.serving.hearing.timing import Timestamps, WordTimes, sending_times
from vllm_voxtalker.serving.open_requests import cut_off_as_error

EVENTS = "text/event-stream"
UNBUFFERED = {"x-accel-buffering": "no"}  # or nginx holds the stream back
EVENT_HEADERS = UNBUFFERED | {"content-type": EVENTS, "cache-control": "no-cache"}

_LAST_WORDS_SECONDS = 0.25


class Streamed(Response):
    """A body sent as it is made. The 200 and its headers wait for the first part, so early
    errors keep their code.

    After a later failure the body is left unfinished and the server drops the connection, which is
    the one ending that no client can take for success.
    """

    def __init__(
        self,
        parts: AsyncGenerator[bytes, None],
        headers: Callable[[], Mapping[str, str]],
        last_words: Callable[[Failure], bytes] = lambda failure: b"",
    ) -> None:
        self.status_code = 200
        self.background = None
        self.raw_headers = []
        self._get_headers = headers
        self._parts = parts
        self._last_words = last_words

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            try:
                with cut_off_as_error():
                    first = await anext(parts)
            except FAILURES as error:
                await failure_response(error)(scope, receive, send)
                return
            self.init_headers(self._get_headers())
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if first:
                await send(_more(first))
            try:
                with cut_off_as_error():
                    async for part in parts:
                        if part:
                            await send(_more(part))
            except FAILURES as error:
                words = self._last_words(report(error, caller_of(scope)))
                await send(_more(words))
                if words:  # Chromium discards what arrives together with the break
                    await asyncio.sleep(_LAST_WORDS_SECONDS)
                return
            await send({"type": "http.response.body", "body": b""})


def _more(body: bytes) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": True}


def event(message: dict[str, Any]) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (message["type"].encode(), orjson.dumps(message))


async def events(
    deltas: AsyncGenerator[bytes, None],
    times: WordTimes | None,
    event_of: Callable[[Timestamps], bytes],
    done: Callable[[], bytes],
) -> AsyncGenerator[bytes, None]:
    """The audio's events, those of any word times among them, and a last one."""
    async with aclosing(deltas if times is None else _with_times(deltas, times, event_of)) as made:
        async for each in made:
            yield each
    yield done()


async def _with_times(
    deltas: AsyncGenerator[bytes, None], times: WordTimes, event_of: Callable[[Timestamps], bytes]
) -> AsyncGenerator[bytes, None]:
    """Each kind of event goes out as it is ready, and neither waits for the other."""
    ready: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(1)

    async def put_times(timestamps: Timestamps) -> None:
        await ready.put(event_of(timestamps))

    async def put_all() -> None:
        try:
            async with sending_times(times, put_times), aclosing(deltas):
                async for delta in deltas:
                    await ready.put(delta)
        except Exception as error:
            await ready.put(error)
        else:
            await ready.put(None)

    task = asyncio.create_task(put_all())
    try:
        while (each := await ready.get()) is not None:
            if isinstance(each, Exception):
                raise each
            yield each
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
