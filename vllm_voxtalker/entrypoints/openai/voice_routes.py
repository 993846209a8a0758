"""Listing, storing and deleting voices."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import File, Form, Request, Response, UploadFile

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.pcm import to_int16, wav_header
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.fields import MAX_SEED, MIN_SEED, Name
from vllm_voxtalker.entrypoints.server.guarded_route import guarded_router
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.clips.upload import Upload
from vllm_voxtalker.serving.clips.voice_library import names_of
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.file import VoiceInfo
from vllm_voxtalker.voices.store import check_info

router = guarded_router("voices")

Note = Annotated[str, Form()]
Switch = Annotated[bool, Form()]

_WRITERS = Threads("sending stored clips", 2)


@router.get("/v1/audio/voices")
async def list_voices(request: Request, response: Response) -> dict[str, Any]:
    pipeline = Context.of(request.scope).pipeline
    response.headers["x-max-clip-bytes"] = str(pipeline.settings.max_clip_bytes)
    uploads = await pipeline.voices.folder.uploads(caller_of(request.scope))
    names = names_of(uploads)
    as_objects = pipeline.settings.dialect == "openai"
    return {
        "voices": [{"id": name, "name": name} for name in names] if as_objects else names,
        "uploaded_voices": [_describe(info) for info in uploads],
    }


@router.get("/v1/audio/fingerprint")
async def get_fingerprint(request: Request, model: Name = "", voice: Name = "") -> dict[str, str]:
    """A value that changes when the weights, the LoRA, the settings or the voice do."""
    context, caller = Context.of(request.scope), caller_of(request.scope)
    adapter, pipeline = context.check_model(caller, model), context.pipeline
    found = await pipeline.voices.find(caller, voice)
    return {"fingerprint": pipeline.fingerprints.of(adapter, found)}


@router.post("/v1/audio/voices")
async def create_voice(
    request: Request,
    name: Note,
    audio_sample: Annotated[UploadFile | None, File()] = None,
    consent: Note = "",
    ref_text: Note = "",
    speaker_description: Note = "",
    model: Note = "",
    seed: Annotated[int | None, Form(ge=MIN_SEED, le=MAX_SEED)] = None,
    prepare: Switch = True,
    overwrite: Switch = True,
    # OpenAI's way to ask for a design.
    type: Annotated[Literal["audio_sample", "prompt"] | None, Form()] = None,
    prompt: Note = "",
    script_hint: Note = "",
) -> dict[str, Any]:
    """Store a clip under a name. With no clip, design a voice from `speaker_description`."""
    context, caller = Context.of(request.scope), caller_of(request.scope)
    voices, description = context.pipeline.voices, speaker_description or prompt
    info = VoiceInfo(
        name=name,
        consent=consent,
        ref_text=ref_text or script_hint,
        speaker_description=description,
        model=context.check_model(caller, model),
    )
    # A browser sends an empty part with no file name when no file was chosen.
    if audio_sample is not None and (audio_sample.size or audio_sample.filename):
        if seed is not None:
            raise InvalidRequestError("seed is only for designing a voice.", "seed")
        if type == "prompt":
            raise InvalidRequestError("A voice of the type 'prompt' takes no audio_sample.", "type")
        upload = Upload(await audio_sample.read(), audio_sample.content_type, prepare)
        type, stored = "audio_sample", await voices.record(caller, info, upload, overwrite)
    elif description.strip() and type != "audio_sample":
        await voices.folder.check_storable(caller, name, overwrite)
        designed = await context.pipeline.design(caller, check_info(info), seed)
        type, stored = "prompt", await voices.folder.save(caller, designed, overwrite)
    else:
        raise InvalidRequestError(
            "Give audio_sample to clone a voice, or speaker_description to design one.",
            "audio_sample",
        )
    # OpenAI's clients read the voice from the top, and vllm-omni's from `voice`.
    voice = _describe(stored)
    design = {"prompt": description} if type == "prompt" else {}
    return voice | design | {"object": "audio.voice", "type": type, "success": True, "voice": voice}


@router.get(
    "/v1/audio/voices/{name:voice_name}/audio",
    response_class=Response,
    responses={200: {"content": {"audio/wav": {}}}},
)
async def get_clip(name: str, request: Request) -> Response:
    """The clip of one of the caller's stored voices, as a 16-bit wav."""
    voice = await Context.of(request.scope).pipeline.voices.folder.load(
        caller_of(request.scope), name
    )
    wav = await _WRITERS.run(_as_wav, voice.audio)
    return Response(wav, media_type="audio/wav", headers={"cache-control": "no-store"})


@router.delete("/v1/audio/voices/{name:voice_name}")
async def delete_voice(name: str, request: Request) -> dict[str, Any]:
    await Context.of(request.scope).pipeline.voices.folder.delete(caller_of(request.scope), name)
    for_openai = {"id": name, "object": "audio.voice.deleted", "deleted": True}
    return for_openai | {"success": True, "message": f"The voice {name!r} was deleted."}


def _describe(info: VoiceInfo) -> dict[str, Any]:
    known = {key: value for key, value in asdict(info).items() if value is not None}
    if not info.ref_text_guessed:
        del known["ref_text_guessed"]
    return {"id": info.name, **known}


def _as_wav(audio: Audio) -> bytes:
    return wav_header(audio.sample_rate, len(audio.samples)) + to_int16(audio.samples).tobytes()
