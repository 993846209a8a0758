"""POST /v1/audio/speech, and the list of models that Open WebUI asks for."""

from fastapi import APIRouter, Request, Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.entrypoints.openai.replies import (
    as_events,
    error_event,
    verification_header,
)
from vllm_voxtalker.entrypoints.openai.schemas import SpeechRequest
from vllm_voxtalker.entrypoints.server.context import WHOLE_FORMATS, Context
from vllm_voxtalker.entrypoints.server.failures import DOCUMENTED
from vllm_voxtalker.entrypoints.server.guarded_route import GuardedRoute
from vllm_voxtalker.entrypoints.server.streaming import EVENT_HEADERS, EVENTS, UNBUFFERED, Streamed
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.encoding import encode_stream, encode_whole
from vllm_voxtalker.serving.options import Sending

router = APIRouter(route_class=GuardedRoute, responses=DOCUMENTED, tags=["speech"])

_AUDIO = {
    "description": "The audio. X-Sample-Rate and X-Seed describe it, as do X-Finish-Reason, "
    "X-Fingerprint and X-Verification if it is sent whole.",
    "content": {media_type: {} for media_type in (*MEDIA_TYPES.values(), EVENTS)},
}


@router.post("/v1/audio/speech", response_class=Response, responses={200: _AUDIO})
async def create_speech(body: SpeechRequest, request: Request) -> Response:
    """Say a text of any length."""
    context = Context.of(request.scope)
    context.check_model(body.model)
    output = context.output(body)
    stream_format = body.stream_format or ("sse" if body.stream else None)
    if body.word_timestamps and stream_format != "sse":
        raise InvalidRequestError(
            'word_timestamps come as events: add "stream_format": "sse", or send a batch.',
            "word_timestamps",
        )
    is_whole = body.stream is False or body.verify or output.format in WHOLE_FORMATS
    if stream_format is None and is_whole:
        sending = Sending.WHOLE
    else:
        sending = Sending.PIECES if body.stream is False else Sending.STREAM
    narration, reader = await context.service.prepare(body.input, body.say_options(), sending)
    headers = {
        "content-type": MEDIA_TYPES[output.format],
        "x-sample-rate": str(output.rate),
        "x-seed": str(narration.seed),
    }
    if sending is Sending.WHOLE:
        file = await encode_whole(narration.say(reader), output, context.service.encoders)
        headers |= {"content-length": str(file.size), "x-finish-reason": narration.finish_reason}
        headers["x-fingerprint"] = narration.fingerprint
        if narration.verification is not None:
            headers["x-verification"] = verification_header(narration.verification)
        return Streamed(file.read(), headers)
    parts = encode_stream(narration.say(reader), output, context.service.encoders)
    if stream_format == "sse":
        events = as_events(parts, output.format, narration)
        return Streamed(events, headers | EVENT_HEADERS, error_event)
    return Streamed(parts, headers | UNBUFFERED)


@router.get("/v1/audio/models")
async def list_speech_models(request: Request) -> dict[str, list[dict[str, str]]]:
    return {"models": [{"id": name} for name in Context.of(request.scope).models]}
