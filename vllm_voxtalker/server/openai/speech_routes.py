"""POST /v1/audio/speech, and the list of models that Open WebUI asks for."""

from fastapi import APIRouter, Request, Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.server.context import WHOLE_FORMATS, Context
from vllm_voxtalker.server.failures import DOCUMENTED
from vllm_voxtalker.server.guarded_route import GuardedRoute
from vllm_voxtalker.server.openai.replies import Streamed, as_events, error_event
from vllm_voxtalker.server.openai.schemas import SpeechRequest
from vllm_voxtalker.speech.encoding import encode_stream, encode_whole
from vllm_voxtalker.speech.options import Sending

router = APIRouter(route_class=GuardedRoute, responses=DOCUMENTED, tags=["speech"])

_EVENTS = "text/event-stream"
_AUDIO = {
    "description": "The audio. X-Sample-Rate and X-Seed describe it, as does X-Finish-Reason "
    "if it is sent whole.",
    "content": {media_type: {} for media_type in (*MEDIA_TYPES.values(), _EVENTS)},
}


@router.post("/v1/audio/speech", response_class=Response, responses={200: _AUDIO})
async def create_speech(body: SpeechRequest, request: Request) -> Response:
    """Say a text of any length."""
    context = Context.of(request.scope)
    context.check_model(body.model)
    output = context.output(body)
    stream_format = body.stream_format or ("sse" if body.stream else None)
    if stream_format is None and (body.stream is False or output.format in WHOLE_FORMATS):
        sending = Sending.WHOLE
    else:
        sending = Sending.PIECES if body.stream is False else Sending.STREAM
    narration, text = await context.service.prepare(body.input, body.say_options(), sending)
    headers = {
        "content-type": MEDIA_TYPES[output.format],
        "x-sample-rate": str(output.rate),
        "x-seed": str(narration.seed),
    }
    if sending is Sending.WHOLE:
        file = await encode_whole(narration.say(text), output, context.service.encoders)
        headers |= {"content-length": str(file.size), "x-finish-reason": narration.finish_reason}
        return Streamed(file.read(), headers)
    headers["x-accel-buffering"] = "no"  # or nginx holds the stream back
    parts = encode_stream(narration.say(text), output, context.service.encoders)
    if stream_format == "sse":
        headers |= {"content-type": _EVENTS, "cache-control": "no-cache"}
        return Streamed(as_events(parts, output.format, narration), headers, error_event)
    return Streamed(parts, headers)


@router.get("/v1/audio/models")
async def list_speech_models(request: Request) -> dict[str, list[dict[str, str]]]:
    return {"models": [{"id": name} for name in Context.of(request.scope).models]}
