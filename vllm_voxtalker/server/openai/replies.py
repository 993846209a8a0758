"""The ways in which audio goes out over HTTP."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

import orjson
import pybase64
from fastapi import Response
from starlette.types import Receive, Scope, Send

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.server.failures import FAILURES, Failure, failure_response, report
from vllm_voxtalker.speech.narration import Narration, Usage

_LAST_WORDS_SECONDS = 0.25


class Streamed(Response):
    """A body sent as it is made. The 200 waits for the first part, so early errors keep their code.

    After a later failure the body is left unfinished and the server drops the connection, which is
    the one ending that no client can take for success.
    """

    def __init__(
        self,
        parts: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        last_words: Callable[[Failure], bytes] = lambda failure: b"",
    ) -> None:
        self.status_code = 200
        self.background = None
        self.init_headers(headers)
        self._parts = parts
        self._last_words = last_words

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            try:
                first = await anext(parts)
            except FAILURES as error:
                await failure_response(error)(scope, receive, send)
                return
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            try:
                async for part in parts:
                    if part:
                        await send({"type": "http.response.body", "body": part, "more_body": True})
            except FAILURES as error:
                words = self._last_words(report(error))
                await send({"type": "http.response.body", "body": words, "more_body": True})
                if words:  # Chromium discards what arrives together with the break
                    await asyncio.sleep(_LAST_WORDS_SECONDS)
                return
            await send({"type": "http.response.body", "body": b""})


async def as_events(
    parts: AsyncGenerator[bytes, None], format: Format, narration: Narration
) -> AsyncGenerator[bytes, None]:
    # Base64 needs no escaping, so it goes between the quotes with no pass through a JSON writer.
    head, tail = _event("delta", audio="?", response_format=format).split(b"?")
    async with aclosing(parts):
        async for part in parts:
            if part:
                yield b"".join((head, pybase64.b64encode(part), tail))
    yield _event("done", usage=usage_of(narration.usage), finish_reason=narration.finish_reason)


def error_event(failure: Failure) -> bytes:
    return _event("error", error=failure.model_dump())


def usage_of(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.patches,
        "total_tokens": usage.prompt_tokens + usage.patches,
        "input_token_details": {
            "text_tokens": usage.prompt_tokens - usage.clip_tokens,
            "audio_tokens": usage.clip_tokens,
        },
    }


def _event(kind: str, **fields: Any) -> bytes:
    name = f"speech.audio.{kind}"
    return b"event: %s\ndata: %s\n\n" % (name.encode(), orjson.dumps({"type": name, **fields}))
