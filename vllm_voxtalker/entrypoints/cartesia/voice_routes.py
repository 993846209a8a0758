"""/cartesia/voices. A voice's id is its name."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import File, Form, Query, Request, UploadFile

from vllm_voxtalker.engine.front.app import CARTESIA
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.guarded_route import guarded_router
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.errors import InvalidRequestError, NotFoundError
from vllm_voxtalker.serving.clips.upload import Upload
from vllm_voxtalker.serving.clips.voice_library import names_of
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.tenants.tenant import OPERATOR
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import VoiceInfo, fold_name
from vllm_voxtalker.voices.store import MAX_NOTE_LENGTH

router = guarded_router("cartesia", f"{CARTESIA}/voices")

Voice = dict[str, Any]
Note = Annotated[str, Form(max_length=MAX_NOTE_LENGTH)]

_NO_CONSENT_FIELD = "Not recorded: Cartesia's protocol has no field for it."
_CLONE_FIELDS: dict[str | None, str] = {"audio_sample": "clip", "ref_text": "transcript"}


@router.get("")
@router.get("/", include_in_schema=False)
async def list_cartesia_voices(
    request: Request,
    limit: Annotated[int, Query(ge=1)] = 100,
    starting_after: str | None = None,
    ending_before: str | None = None,
    q: str = "",
    is_owner: bool | None = None,
    gender: Annotated[str, Query(include_in_schema=False)] = "",
) -> dict[str, Any]:
    """In the order of their names."""
    if gender:
        raise InvalidRequestError("gender can't be used: no voice here has one stored.", "gender")
    voices = [
        voice
        for key, voice in sorted((await _voices(request)).items())
        if (starting_after is None or key > fold_name(starting_after))
        and (ending_before is None or key < fold_name(ending_before))
        and is_owner in (None, voice["is_owner"])
        and q.casefold() in f"{voice['name']} {voice['description']}".casefold()
    ]
    page, edge = (voices[:limit], -1) if ending_before is None else (voices[-limit:], 0)
    has_more = len(voices) > limit
    return {"data": page, "has_more": has_more, "next_page": page[edge]["id"] if has_more else None}


@router.post("/clone")
async def clone_voice(
    request: Request,
    clip: Annotated[UploadFile, File()],
    name: Note,
    description: Note = "",
    transcript: Note = "",
    consent: Note = _NO_CONSENT_FIELD,
    model: Note = "",
) -> Voice:
    """It never replaces a voice, as Cartesia's doesn't."""
    context, caller = Context.of(request.scope), caller_of(request.scope)
    info = VoiceInfo(
        name=name,
        consent=consent,
        ref_text=transcript,
        speaker_description=description,
        model=context.check_model(caller, model),
    )
    upload = Upload(await clip.read(), clip.content_type)
    try:
        stored = await context.pipeline.voices.record(caller, info, upload, overwrite=False)
    except InvalidRequestError as error:
        error.param = _CLONE_FIELDS.get(error.param, error.param)
        raise
    return _describe(stored, caller, is_owner=True) | {"warnings": stored.warnings}


@router.get("/{id:voice_name}")
async def get_voice(id: str, request: Request) -> Voice:
    if (voice := (await _voices(request)).get(fold_name(id))) is None:
        raise NotFoundError(f"There is no voice named {id!r}.", "id")
    return voice


@router.delete("/{id:voice_name}", status_code=204)
async def delete_cartesia_voice(id: str, request: Request) -> None:
    await Context.of(request.scope).pipeline.voices.folder.delete(caller_of(request.scope), id)


async def _voices(request: Request) -> dict[str, Voice]:
    """By folded name."""
    caller = caller_of(request.scope)
    uploads = await Context.of(request.scope).pipeline.voices.folder.uploads(caller)
    voices = {name: _describe(_built_in(name), caller, is_owner=False) for name in names_of([])}
    return voices | {
        fold_name(info.name): _describe(info, caller, is_owner=True) for info in uploads
    }


def _built_in(name: str) -> VoiceInfo:
    info = VoiceInfo(name=name, consent="", created_at=0)
    return replace(info, speaker_description=RECIPES[name][0]) if name in RECIPES else info


def _describe(info: VoiceInfo, caller: Caller, is_owner: bool) -> Voice:
    return {
        "id": info.name,
        "name": info.name,
        "description": info.speaker_description or "",
        "created_at": datetime.fromtimestamp(info.created_at, UTC).isoformat(),
        "is_owner": is_owner,
        "is_public": not is_owner,
        "access": "private" if is_owner else "public",
        "visibility": "owner" if is_owner else "all",
        "user_id": caller.tenant_name or OPERATOR,
        # Clients require these. A voice here speaks every language.
        "language": "en",
        "locales": [],
        "tagline": "",
    }
