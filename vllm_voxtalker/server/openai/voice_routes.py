"""Listing, storing and deleting voices."""

from typing import Annotated, Any

from fastapi import APIRouter, File, Form, Request, UploadFile
from starlette.convertors import PathConvertor, register_url_convertor

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.server.context import Context
from vllm_voxtalker.server.failures import DOCUMENTED
from vllm_voxtalker.server.guarded_route import GuardedRoute
from vllm_voxtalker.server.openai.schemas import MAX_SEED, MIN_SEED
from vllm_voxtalker.speech.voice_library import names_of
from vllm_voxtalker.voices.file import VoiceInfo

router = APIRouter(route_class=GuardedRoute, responses=DOCUMENTED, tags=["voices"])

Note = Annotated[str, Form()]


class _AnyName(PathConvertor):
    regex = "(?s:.*)"  # with slashes and line breaks, so that every miss gets our own 404


register_url_convertor("voice_name", _AnyName())


@router.get("/v1/audio/voices")
async def list_voices(request: Request) -> dict[str, Any]:
    service = Context.of(request.scope).service
    uploads = await service.voices.uploads()
    names = names_of(uploads)
    as_objects = service.settings.dialect == "openai"
    return {
        "voices": [{"id": name, "name": name} for name in names] if as_objects else names,
        "uploaded_voices": [_describe(info) for info in uploads],
    }


@router.post("/v1/audio/voices")
async def create_voice(
    request: Request,
    name: Note,
    audio_sample: Annotated[UploadFile | None, File()] = None,
    consent: Note = "",
    ref_text: Note = "",
    speaker_description: Note = "",
    seed: Annotated[int | None, Form(ge=MIN_SEED, le=MAX_SEED)] = None,
) -> dict[str, Any]:
    """Store a clip under a name. With no clip, design a voice from `speaker_description`."""
    service = Context.of(request.scope).service
    info = VoiceInfo(
        name=name, consent=consent, ref_text=ref_text, speaker_description=speaker_description
    )
    # A browser sends an empty part with no file name when no file was chosen.
    if audio_sample is not None and (audio_sample.size or audio_sample.filename):
        if seed is not None:
            raise InvalidRequestError("seed is only for designing a voice.", "seed")
        data, mime_type = await audio_sample.read(), audio_sample.content_type
        stored = await service.voices.save(await service.clips.decode_upload(info, data, mime_type))
    elif speaker_description.strip():
        stored = await service.voices.design(info, seed)
    else:
        raise InvalidRequestError(
            "Give audio_sample to clone a voice, or speaker_description to design one.",
            "audio_sample",
        )
    return {"success": True, "voice": _describe(stored)}


@router.delete("/v1/audio/voices/{name:voice_name}")
async def delete_voice(name: str, request: Request) -> dict[str, Any]:
    await Context.of(request.scope).service.voices.delete(name)
    return {"success": True, "message": f"The voice {name!r} was deleted."}


def _describe(info: VoiceInfo) -> dict[str, Any]:
    return {key: value for key, value in vars(info).items() if value is not None}
