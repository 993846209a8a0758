"""POST /cartesia/tts/bytes and /cartesia/tts/sse."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import orjson
from fastapi import APIRouter, Request, Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES, SAMPLE_BYTES
from vllm_voxtalker.audio.wav import wav_header
from vllm_voxtalker.engine.front.middleware import CARTESIA
from vllm_voxtalker.entrypoints.cartesia import messages
from vllm_voxtalker.entrypoints.cartesia.schemas import BytesRequest, EventsRequest
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import DOCUMENTED
from vllm_voxtalker.entrypoints.server.guarded_route import GuardedRoute
from vllm_voxtalker.entrypoints.server.streaming import (
    EVENT_HEADERS,
    EVENTS,
    UNBUFFERED,
    Streamed,
    with_times,
)
from vllm_voxtalker.serving.encoding import encode_stream, encode_whole
from vllm_voxtalker.serving.hearing.timing import WordTimes
from vllm_voxtalker.serving.options import Sending

router = APIRouter(
    prefix=CARTESIA, route_class=GuardedRoute, responses=DOCUMENTED, tags=["cartesia"]
)

Parts = AsyncGenerator[bytes, None]

_AUDIO: dict[str, object] = {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}


@router.post("/tts/bytes", response_class=Response, responses={200: _AUDIO})
async def say_as_bytes(body: BytesRequest, request: Request) -> Response:
    """A stream of raw samples or mp3, or a whole wav."""
    server = Context.of(request.scope)
    service, options = server.service, body.say_options(server)
    output, is_wav = body.output(service.engine), body.output_format.container == "wav"
    sending = Sending.WHOLE if is_wav else Sending.STREAM
    narration, reader = await service.prepare(body.transcript, options, sending)
    if not is_wav:
        parts = encode_stream(narration.say(reader), output, service.encoders)
        return Streamed(parts, UNBUFFERED | {"content-type": MEDIA_TYPES[output.format]})
    file = await encode_whole(narration.say(reader), output, service.encoders)
    header = wav_header(output.rate, file.size // SAMPLE_BYTES[output.format], output.format)
    headers = {"content-type": MEDIA_TYPES["wav"], "content-length": str(len(header) + file.size)}
    return Streamed(_after(header, file.read()), headers)


@router.post("/tts/sse", response_class=Response, responses={200: {"content": {EVENTS: {}}}})
async def say_as_events(body: EventsRequest, request: Request) -> Response:
    server = Context.of(request.scope)
    service, context = server.service, body.context_id
    output, options = body.output(service.engine), body.say_options(server)
    narration, reader = await service.prepare(body.transcript, options, Sending.STREAM)
    parts = encode_stream(narration.say(reader), output, service.encoders)
    events = _events(context, parts, narration.word_times)
    return Streamed(events, EVENT_HEADERS, lambda failure: _event(messages.error(context, failure)))


async def _after(header: bytes, parts: Parts) -> Parts:
    async with aclosing(parts):
        async for part in parts:
            yield header + part
            header = b""


async def _events(context: str | None, parts: Parts, times: WordTimes | None) -> Parts:
    events = _chunks(context, parts)
    if times is not None:
        events = with_times(events, times, lambda each: _event(messages.timestamps(context, each)))
    async with aclosing(events):
        async for event in events:
            yield event
    yield _event(messages.done(context))


async def _chunks(context: str | None, parts: Parts) -> Parts:
    since = time.monotonic()
    async with aclosing(parts):
        async for part in parts:
            if part:
                yield _event(messages.chunk(context, part, since))
                since = time.monotonic()


def _event(message: messages.Message) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (message["type"].encode(), orjson.dumps(message))
