"""The voices that a server knows by name: uploaded, designed and built in."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.errors import InvalidRequestError, NotFoundError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS
from vllm_voxtalker.speech.casting import Casting, LoadedVoice
from vllm_voxtalker.speech.narration import Narration
from vllm_voxtalker.speech.options import SayOptions, Sending
from vllm_voxtalker.text.cleaning import check_has_speech, clean_text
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


class VoiceLibrary:
    """Other processes may change the folder at any time, so every use looks at it."""

    def __init__(self, engine: SpeechEngine) -> None:
        settings = engine.settings
        self._engine = engine
        self._store = VoiceStore(settings.voices_folder.expanduser(), settings.max_voices)
        self._cache: LRUCache[tuple[str, bool, Stamp], LoadedVoice] = LRUCache(
            settings.clip_cache_bytes, lambda loaded: loaded.clips[0].samples.nbytes
        )
        self._designing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # A test checkpoint must not leave its built-in voices to the real model.
        shape = engine.config.scaffold
        self._builtin_suffix = f"@{shape.hidden}x{shape.layers}"

    async def find(self, name: str) -> LoadedVoice:
        with _folder_errors():
            if loaded := await self._load(name, is_builtin=False):
                return loaded
            if (folded := fold_name(name)) in RECIPES:
                return await self._builtin(folded)
        names = names_of(await self.uploads())
        known = ", ".join(names[:_NAMES_IN_AN_ERROR])
        more = ", ..." if len(names) > _NAMES_IN_AN_ERROR else "."
        raise InvalidRequestError(f"Unknown voice {name!r}. The voices are: {known}{more}", "voice")

    async def uploads(self) -> list[VoiceInfo]:
        listing = await asyncio.to_thread(self._store.list)
        for problem in listing.problems:
            logger.warning("%s", problem)
        return listing.voices

    async def save(self, voice: Voice) -> VoiceInfo:
        with _folder_errors():
            return (await asyncio.to_thread(self._store.save, voice)).info

    async def design(self, info: VoiceInfo, seed: int | None) -> VoiceInfo:
        """Store a voice that fits `info.speaker_description`, saying `info.ref_text` if given."""
        return await self.save(await self._design(check_info(info), seed))

    async def delete(self, name: str) -> None:
        with _folder_errors():
            if not await asyncio.to_thread(self._store.delete, name):
                raise NotFoundError(f"There is no uploaded voice named {name!r}.", "name")

    def import_from(self, folder: Path) -> None:
        imported, problems = import_omni_voices(
            folder, self._store, lambda audio: as_model_clip(as_clip(audio), self._engine.clip_rate)
        )
        logger.info("Imported %d voices from %s.", len(imported), folder)
        for problem in problems:
            logger.warning("Not imported: %s", problem)

    async def _builtin(self, name: str) -> LoadedVoice:
        stored_as = name + self._builtin_suffix
        while not (loaded := await self._load(stored_as, is_builtin=True)):
            async with self._designing[name]:
                if self._store.stamp(stored_as, is_builtin=True) is None:
                    description, seed = RECIPES[name]
                    info = VoiceInfo(name=stored_as, speaker_description=description)
                    voice = await self._design(info, seed)
                    await asyncio.to_thread(self._store.save_builtin, voice)
        return loaded

    async def _load(self, name: str, is_builtin: bool) -> LoadedVoice | None:
        stamp = self._store.stamp(name, is_builtin=is_builtin)
        if stamp is None:
            return None
        key = fold_name(name), is_builtin, stamp
        if loaded := self._cache.get(key):
            return loaded
        voice = await asyncio.to_thread(self._store.load, name, is_builtin=is_builtin)
        if voice is None:
            return None
        clip = await asyncio.to_thread(as_model_clip, voice.audio, self._engine.clip_rate)
        loaded = LoadedVoice((clip,), voice.info.ref_text, is_builtin)
        if clip.samples.nbytes <= self._cache.maxsize:
            self._cache[key] = loaded
        return loaded

    async def _design(self, info: VoiceInfo, seed: int | None) -> Voice:
        engine = self._engine
        text = clean_text(info.ref_text or SAMPLE_TEXT)
        check_has_speech(text, "ref_text")
        check_has_speech(info.speaker_description or "", "speaker_description")
        longest = int(MAX_CLIP_SECONDS * engine.rate) // engine.config.samples_per_patch
        casting = Casting().described(info.speaker_description)
        options = SayOptions(seed=seed, args=SpeechArgs(max_new_tokens=longest))
        narration = Narration(engine, casting, options, Sending.WHOLE)
        samples = np.concatenate([chunk.audio.samples async for chunk in narration.say(text)])
        audio = Audio(samples, engine.rate)
        try:
            if narration.finish_reason != "stop":
                raise InvalidRequestError("Its speech did not end in time.")
            await asyncio.to_thread(as_model_clip, audio, engine.clip_rate)
        except InvalidRequestError as error:
            raise InvalidRequestError(
                f"No voice could be designed from this description, text and seed. {error}"
            ) from error
        return Voice(replace(info, ref_text=text, file_size=samples.nbytes), audio)


def names_of(uploads: list[VoiceInfo]) -> list[str]:
    """Every name that a request may give."""
    uploaded = {fold_name(info.name): info.name for info in uploads}
    return [DEFAULT_VOICE, *({name: name for name in RECIPES} | uploaded).values()]


@contextmanager
def _folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VoiceFileError(
            f"The server can't use its voices_folder: {error.strerror}."
        ) from error
