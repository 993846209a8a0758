"""The voices that a server knows by name: uploaded, designed and built in."""

import asyncio
import logging
import os
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.caller import current_caller
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS
from vllm_voxtalker.serving.chunks import join
from vllm_voxtalker.serving.clips.builtin_design import BuiltinDesign, builtin_name
from vllm_voxtalker.serving.clips.upload import Upload, recorded_voice
from vllm_voxtalker.serving.clips.voice_folder import VoiceFolder, folder_errors
from vllm_voxtalker.serving.metrics import charge
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.options import SayOptions, Sending
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, SpeakerPrompt
from vllm_voxtalker.text.cleaning import check_has_speech, clean_text
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.builtin import RECIPES, SAMPLE_TEXT
from vllm_voxtalker.voices.file import (
    DEFAULT_VOICE,
    Voice,
    VoiceFileError,
    VoiceInfo,
    fold_name,
)
from vllm_voxtalker.voices.omni import import_omni_voices
from vllm_voxtalker.voices.store import Stamp, VoiceStore, check_info

logger = logging.getLogger("vllm.voxtalker")

_NAMES_IN_AN_ERROR = 100
_READERS = Threads("reading voices", 4)
_BUILTIN_WRITERS = Threads("storing built-in voices", 2, seconds=3)


class VoiceLibrary:
    """Other processes may change the folder at any time, so every use looks at it."""

    def __init__(self, engine: SpeechEngine) -> None:
        settings = engine.settings
        self._engine = engine
        self.folder = VoiceFolder(settings)
        self._cache: LRUCache[tuple[Path, str, bool, Stamp], LoadedVoice] = LRUCache(
            settings.clip_cache_bytes, lambda loaded: loaded.clips[0].samples.nbytes
        )
        # Built-in voices that could not be stored.
        self._unstored: dict[str, LoadedVoice] = {}
        self._designing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, name: str) -> LoadedVoice:
        """One of the caller's own uploads, or else a built-in voice."""
        folded = fold_name(name)
        loaded = await self._upload(name, may_be_builtin=folded in RECIPES)
        if loaded is None and folded in RECIPES:
            loaded = await self._builtin(folded)
        if loaded is not None:
            self._engine.tied_to(loaded.adapter)  # for its check, before any speech is sent
            current_caller().voices[folded] = None
            return loaded
        raise unknown_voice(name, await self.folder.uploads())

    async def record(
        self,
        info: VoiceInfo,
        data: bytes,
        mime_type: str | None,
        *,
        prepare: bool = True,
        overwrite: bool = True,
    ) -> VoiceInfo:
        """Store the speaker of a recording."""
        if not overwrite:
            await self.folder.check_free(info.name)
        upload = Upload(data, mime_type, prepare)
        limits = self._engine.settings.max_clip_bytes, self._engine.clip_rate
        voice = await recorded_voice(info, upload, self._engine.listener, *limits)
        return await self.folder.save(voice, overwrite)

    async def design(self, info: VoiceInfo, seed: int | None, overwrite: bool = True) -> VoiceInfo:
        """Store a voice that fits `info.speaker_description`, saying `info.ref_text` if given."""
        if not overwrite:
            await self.folder.check_free(info.name)
        return await self.folder.save(await self._design(check_info(info), seed), overwrite)

    def import_from(self, folder: Path) -> None:
        imported, problems = import_omni_voices(
            folder,
            self.folder.root,
            lambda audio: as_model_clip(as_clip(audio), self._engine.clip_rate),
        )
        logger.info("Imported %d voices from %s.", len(imported), folder)
        for problem in problems:
            logger.warning("Not imported: %s", printable(problem))

    async def _upload(self, name: str, may_be_builtin: bool) -> LoadedVoice | None:
        store = self.folder.store()
        with folder_errors():
            try:
                stamp = store.stamp(name)
            except OSError:
                # A folder that is there may hold an upload which takes the built-in voice's place.
                if not may_be_builtin or os.path.isdir(self.folder.root.folder):  # noqa: PTH112
                    raise
                return None
            try:
                return await self._load(store, name, stamp, is_builtin=False)
            except VoiceFileError as error:
                raise VoiceFileError(f"{error} Store this voice again, or delete it.") from error

    async def _builtin(self, name: str) -> LoadedVoice:
        """It speaks whatever state the folder is in, since its recipe can always make it again."""
        stored_as = builtin_name(name, self._engine)
        if loaded := await self._known_builtin(stored_as):
            return loaded
        async with self._designing[name]:
            if loaded := await self._known_builtin(stored_as):
                return loaded
            voice = await self._design_builtin(name)
            try:
                voice = await _BUILTIN_WRITERS.run(self.folder.root.save_builtin, voice)
            except (OSError, OverloadedError) as error:
                logger.warning("The built-in voice %s is kept in memory only: %s", name, error)
                self._unstored[stored_as] = await _READERS.run(self._as_loaded, voice, True)
                return self._unstored[stored_as]
            logger.info("Designed and stored the built-in voice %s.", name)
            return await _READERS.run(self._as_loaded, voice, True)

    async def _known_builtin(self, stored_as: str) -> LoadedVoice | None:
        if stored_as not in self._unstored:
            root = self.folder.root
            try:
                stamp = root.stamp(stored_as, is_builtin=True)
                return await self._load(root, stored_as, stamp, is_builtin=True)
            except (OSError, VoiceFileError) as error:
                logger.warning("A built-in voice must be designed again: %s", printable(str(error)))
        return self._unstored.get(stored_as)

    async def _load(
        self, store: VoiceStore, name: str, stamp: Stamp | None, is_builtin: bool
    ) -> LoadedVoice | None:
        if stamp is None:
            return None
        key = store.folder, fold_name(name), is_builtin, stamp
        if loaded := self._cache.get(key):
            return loaded
        voice = await _READERS.run(partial(store.load, name, is_builtin=is_builtin))
        if voice is None:
            return None
        loaded = await _READERS.run(self._as_loaded, voice, is_builtin)
        if loaded.clips[0].samples.nbytes <= self._cache.maxsize:
            self._cache[key] = loaded
        return loaded

    def _as_loaded(self, voice: Voice, is_builtin: bool) -> LoadedVoice:
        return LoadedVoice.of(voice, self._engine.clip_rate, is_builtin)

    async def _design_builtin(self, name: str) -> Voice:
        engine, design = self._engine, BuiltinDesign(name, self._engine)
        for seed in design.seeds:
            chunks = engine.speak(design.prompt, design.args, seed, Urgency.CONTINUING)
            if voice := design.voice_of(join([chunk async for chunk in chunks])):
                return voice
        raise design.failure()

    async def _design(self, info: VoiceInfo, seed: int | None) -> Voice:
        engine = self._engine.tied_to(info.model)
        text = clean_text(info.ref_text or SAMPLE_TEXT)
        check_has_speech(text, "ref_text")
        check_has_speech(info.speaker_description or "", "speaker_description")
        longest = int(MAX_CLIP_SECONDS * engine.rate) // engine.config.samples_per_patch
        speaker_prompt = SpeakerPrompt().described(info.speaker_description)
        options = SayOptions(seed=seed, args=SpeechArgs(max_new_tokens=longest))
        narration = Narration(engine, speaker_prompt.described, options, Sending.WHOLE)
        reader = Reader.of(text, ReadingOptions(markup=False))
        await narration.prepare(reader, self.find)
        samples = np.concatenate([chunk.audio.samples async for chunk in narration.say(reader)])
        audio = Audio(samples, engine.rate)
        try:
            if narration.finish_reason != "stop":
                raise InvalidRequestError("Its speech did not end in time.")
            await _READERS.run(as_model_clip, audio, engine.clip_rate)
        except InvalidRequestError as error:
            raise InvalidRequestError(
                f"No voice could be designed from this description, text and seed. {error}"
            ) from error
        caller = current_caller()  # it chose the text, and can download the speech
        caller.characters += len(text)
        charge(caller, len(samples) / engine.rate)
        return Voice(replace(info, ref_text=text, file_size=samples.nbytes), audio)


def names_of(uploads: list[VoiceInfo]) -> list[str]:
    """Every name that a request may give."""
    uploaded = {fold_name(info.name): info.name for info in uploads}
    return [DEFAULT_VOICE, *({name: name for name in RECIPES} | uploaded).values()]


def unknown_voice(name: str, uploads: list[VoiceInfo]) -> InvalidRequestError:
    names = names_of(uploads)
    known = ", ".join(names[:_NAMES_IN_AN_ERROR])
    more = ", ..." if len(names) > _NAMES_IN_AN_ERROR else "."
    return InvalidRequestError(f"Unknown voice {name!r}. The voices are: {known}{more}", "voice")
