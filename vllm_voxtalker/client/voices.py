"""`voxtalker voices`. With no server, only designing needs an engine: the rest use the folder."""

import asyncio
import mimetypes
from argparse import Namespace
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any, TypeVar

from vllm_voxtalker.client.api import Api, connect
from vllm_voxtalker.client.outcome import CommandError, Status, print_table, tell
from vllm_voxtalker.client.voice_options import read_clip
from vllm_voxtalker.model.config import VaeConfig
from vllm_voxtalker.serving.clips.upload import Upload, longest_upload, recorded_voice
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import Voice, VoiceInfo, fold_name
from vllm_voxtalker.voices.store import VoiceStore, check_info
from vllm_voxtalker.workers.listener.listener import Listener

Result = TypeVar("Result")


def show(args: Namespace) -> Status:
    rows = {name: (name, "built in", recipe.description) for name, recipe in RECIPES.items()}
    for voice in stored_voices(args):
        note = voice.get("speaker_description") or voice.get("ref_text") or ""
        shown = printable(voice["name"]), "stored", printable(" ".join(note.split()))
        rows[fold_name(voice["name"])] = shown
    print_table(list(rows.values()))
    return Status.DONE


def add(args: Namespace) -> Status:
    info = _info(args, args.consent)
    data, _ = read_clip(args.clip, longest_upload(args.prepare))
    if args.url:
        clip = f"clip{args.clip.suffix}", data
        options = {"prepare": args.prepare, "model": args.model}
        stored = _call(args, lambda api: api.store_voice(info, clip=clip, **options))
    elif args.model:
        raise CommandError("--model names a server's LoRA: give its --url too.")
    else:
        upload = Upload(data, mimetypes.guess_type(args.clip)[0], args.prepare)
        voice = asyncio.run(_recorded_here(info, upload, args.listener))
        stored = asdict(_store(args).save(voice).info)
    tell(f"Stored the voice {info.name!r}, with a clip of {stored['duration']:.1f} s.")
    if (transcript := stored.get("ref_text")) and transcript != info.ref_text:
        whose = " (the listener's guess)" if stored.get("ref_text_guessed") else ""
        tell(f"Its transcript is: {transcript}{whose}")
    for warning in stored["warnings"]:
        tell(f"Warning: {warning['message']}")
    return Status.DONE


def design(args: Namespace) -> Status:
    info = _info(args)
    model = args.model if args.url else None  # with no server, it names the checkpoint
    _call(args, lambda api: api.store_voice(info, seed=args.seed, model=model))
    tell(f"Stored the voice {info.name!r}.")
    return Status.DONE


def delete(args: Namespace) -> Status:
    if args.url:
        _call(args, lambda api: api.delete_voice(args.name))
    elif not _store(args).delete(args.name):
        raise CommandError(f"There is no uploaded voice named {args.name!r}.")
    tell(f"Deleted the voice {args.name!r}.")
    return Status.DONE


def stored_voices(args: Namespace) -> list[dict[str, Any]]:
    """As the API describes them."""
    if args.url:
        return _call(args, Api.stored_voices)
    listing = _store(args).list()
    for problem in listing.problems:
        tell(problem)
    return [asdict(info) for info in listing.voices]


async def _recorded_here(info: VoiceInfo, upload: Upload, model: str | None) -> Voice:
    settings = Settings.from_additional_config({})
    limits = settings.max_clip_bytes, VaeConfig().sample_rate
    if model is None:
        return await recorded_voice(info, upload, None, *limits)
    listener = Listener(model, "cpu", settings.max_listen_seconds)  # one clip needs no GPU
    try:
        await listener.start()
    except ValueError as error:
        reason = str(error).partition("voxtalker.listener: ")[2]
        raise CommandError(f"--listener {reason}") from error
    try:
        return await recorded_voice(info, upload, listener, *limits)
    finally:
        await listener.close()


def _info(args: Namespace, consent: str = "") -> VoiceInfo:
    notes = {"ref_text": args.ref_text, "speaker_description": args.description}
    return check_info(VoiceInfo(name=args.name, consent=consent, **notes))


def _store(args: Namespace) -> VoiceStore:
    settings = Settings.from_additional_config({})
    folder = args.voices_folder or settings.voices_folder
    return VoiceStore(folder.expanduser(), settings.max_voices)


def _call(args: Namespace, request: Callable[[Api], Awaitable[Result]]) -> Result:
    async def call() -> Result:
        async with connect(args) as api:
            return await request(api)

    return asyncio.run(call())
