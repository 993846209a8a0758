"""POST /v1/audio/speech, and the list of models that Open WebUI asks for."""

from functools import partial

from fastapi import Request as HttpRequest
from fastapi import Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.entrypoints.openai.replies import (
    as_events,
    error_event,
    verification_header,
)
from vllm_voxtalker.entrypoints.openai.schemas import SpeechRequest
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.guarded_route import guarded_router
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.entrypoints.server.streaming import EVENT_HEADERS, EVENTS, UNBUFFERED, Streamed
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.request import Request

router = guarded_router("speech")

_AUDIO = {
    "description": "The audio. X-Sample-Rate and X-Seed describe it, as do X-Finish-Reason, "
    "X-Fingerprint and X-Verification if it is sent whole.",
    "content": {media_type: {} for media_type in (*MEDIA_TYPES.values(), EVENTS)},
}


@router.post("/v1/audio/speech", response_class=Response, responses={200: _AUDIO})
async def create_speech(body: SpeechRequest, http: HttpRequest) -> Response:
    """Say a text of any length."""
    context, caller = Context.of(http.scope), caller_of(http.scope)
    options, output = body.say_options(context, caller), body.output(context)
    if body.word_timestamps and not body.has_events:
        raise InvalidRequestError(
            'word_timestamps come as events: add "stream_format": "sse", or send a batch.',
            "word_timestamps",
        )
    request = context.pipeline.request(caller, options, output, body.sending(output))
    parts = context.pipeline.speak(request, body.input)
    headers = partial(_headers, request, body.has_events)
    if body.has_events:
        return Streamed(as_events(parts, request), headers, error_event)
    return Streamed(parts, headers)


def _headers(request: Request, has_events: bool) -> dict[str, str]:
    headers = {
        "content-type": MEDIA_TYPES[request.output.format],
        "x-sample-rate": str(request.output.rate),
        "x-seed": str(request.seed),
    }
    if not request.sending.is_file:
        return headers | (EVENT_HEADERS if has_events else UNBUFFERED)
    if request.verification is not None:
        headers["x-verification"] = verification_header(request.verification)
    return headers | {
        "content-length": str(request.size),
        "x-finish-reason": request.finish_reason,
        "x-fingerprint": request.fingerprint,
    }


@router.get("/v1/audio/models")
async def list_speech_models(http: HttpRequest) -> dict[str, list[dict[str, str]]]:
    models = Context.of(http.scope).models(caller_of(http.scope))
    return {"models": [{"id": name} for name in models]}
