"""POST /cartesia/tts/bytes and /cartesia/tts/sse, and the tokens with which browsers use them."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request as HttpRequest
from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import Field

from vllm_voxtalker.audio.formats import MEDIA_TYPES, SAMPLE_BYTES
from vllm_voxtalker.audio.write.pcm import wav_header
from vllm_voxtalker.engine.front.app import CARTESIA
from vllm_voxtalker.entrypoints.cartesia import messages
from vllm_voxtalker.entrypoints.cartesia.schemas import BytesRequest, EventsRequest, Lenient
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.guarded_route import guarded_router
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.entrypoints.server.streaming import (
    EVENT_HEADERS,
    EVENTS,
    UNBUFFERED,
    Streamed,
    event,
    events,
)
from vllm_voxtalker.entrypoints.server.tokens import MOST_SECONDS, make_token
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.request import Request, Sending

router = guarded_router("cartesia", CARTESIA)

Parts = AsyncGenerator[bytes, None]

_AUDIO: dict[str, object] = {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}

_TOKEN_SECONDS = 300  # by default


@router.post("/tts/bytes", response_class=Response, responses={200: _AUDIO})
async def say_as_bytes(body: BytesRequest, http: HttpRequest) -> Response:
    """A stream of raw samples or mp3, or a whole wav."""
    if body.output_format.container != "wav":
        request, parts = _speak(body, http, Sending.STREAM)
        media_type = MEDIA_TYPES[request.output.format]
        return Streamed(parts, lambda: UNBUFFERED | {"content-type": media_type})
    request, parts = _speak(body, http, Sending.WHOLE)

    def headers() -> dict[str, str]:
        size = len(_wav_header(request)) + request.size
        return {"content-type": MEDIA_TYPES["wav"], "content-length": str(size)}

    return Streamed(_as_wav(request, parts), headers)


@router.post("/tts/sse", response_class=Response, responses={200: {"content": {EVENTS: {}}}})
async def say_as_events(body: EventsRequest, http: HttpRequest) -> Response:
    request, parts = _speak(body, http, Sending.STREAM)
    context = body.context_id
    return Streamed(
        events(
            _chunks(context, parts),
            request.word_times,
            lambda times: event(messages.timestamps(context, times)),
            lambda: event(messages.done(context)),
        ),
        lambda: EVENT_HEADERS,
        lambda failure: event(messages.error(context, failure, request.caller)),
    )


class TokenRequest(Lenient):
    grants: dict[str, bool | None] | None = Field(None, description="Only `tts` can be granted.")
    expires_in: int | None = Field(None, ge=1, le=MOST_SECONDS, description="In seconds.")


@router.post("/access-token")
async def create_token(body: TokenRequest, http: HttpRequest) -> Response:
    """A short-lived token that can only speak, for a browser to use in place of this key."""
    caller = caller_of(http.scope)
    if caller.key_owner is None:
        raise InvalidRequestError(
            "This server has no keys, so it has no tokens. Start it with --api-key, or name the "
            "page's origin in --allowed-origins."
        )
    if body.grants and [name for name, is_asked in body.grants.items() if is_asked] != ["tts"]:
        raise InvalidRequestError('A token can only speak: ask for {"tts": true} alone.', "grants")
    token = await make_token(caller.key_owner, caller.key, body.expires_in or _TOKEN_SECONDS)
    return JSONResponse({"token": token}, headers={"cache-control": "no-store"})


def _speak(
    body: BytesRequest | EventsRequest, http: HttpRequest, sending: Sending
) -> tuple[Request, Parts]:
    server, caller = Context.of(http.scope), caller_of(http.scope)
    options, output = body.say_options(server, caller), body.output(server.pipeline.engine)
    request = server.pipeline.request(caller, options, output, sending)
    return request, server.pipeline.speak(request, body.transcript)


def _wav_header(request: Request) -> bytes:
    output = request.output
    return wav_header(output.rate, request.size // SAMPLE_BYTES[output.format], output.format)


async def _as_wav(request: Request, parts: Parts) -> Parts:
    async with aclosing(parts):
        async for part in parts:
            yield part or _wav_header(request)  # only a file's first part is empty


async def _chunks(context: str | None, parts: Parts) -> Parts:
    since = time.monotonic()
    async with aclosing(parts):
        async for part in parts:
            if part:
                yield event(messages.chunk(context, part, since))
                since = time.monotonic()
