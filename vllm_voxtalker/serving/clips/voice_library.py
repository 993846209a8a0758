"""The voices that a server knows by name: uploaded, designed and built in."""

import asyncio
import logging
import os
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

from cachetools import LRUCache

from vllm_voxtalker.engine.front.service import Chunk, Engine, SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.engine.shared.scheduling import Urgency
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError, SynthesisError
from vllm_voxtalker.model.limits import DEFAULT_FLOW_STEPS
from vllm_voxtalker.serving.chunks import join
from vllm_voxtalker.serving.clips.upload import Upload, recorded_voice
from vllm_voxtalker.serving.clips.voice_folder import VoiceFolder, folder_errors
from vllm_voxtalker.serving.plan import seed_of
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.serving.retakes import TAKES, has_run_away
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, SpeakerPrompt
from vllm_voxtalker.serving.synthesizer import voices_adapter
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.builtin import RECIPES, SAMPLE_TEXT
from vllm_voxtalker.voices.file import (
    DEFAULT_VOICE,
    Voice,
    VoiceFileError,
    VoiceInfo,
    fold_name,
    names_a_voice,
)
from vllm_voxtalker.voices.omni import import_omni_voices
from vllm_voxtalker.voices.store import Stamp, VoiceStore

logger = logging.getLogger("vllm.voxtalker")

_NAMES_IN_AN_ERROR = 100
_CHECKERS = Threads("looking for voices", 2)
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

    async def find(self, caller: Caller, name: str) -> LoadedVoice:
        """One of the caller's own uploads, or else a built-in voice, or the model's own choice."""
        if not names_a_voice(name):
            return LoadedVoice()
        folded, store = fold_name(name), self.folder.store(caller)
        with folder_errors():
            upload, builtin = await _CHECKERS.run(self._stamps, store, folded)
            try:
                loaded = await self._load(store, name, upload, is_builtin=False)
            except VoiceFileError as error:
                raise VoiceFileError(f"{error} Store this voice again, or delete it.") from error
        if loaded is None and folded in RECIPES:
            loaded = await self._builtin(folded, builtin)
        if loaded is None:
            if caller.has_token:  # which may not list them
                raise InvalidRequestError(f"Unknown voice {name!r}.", "voice")
            raise unknown_voice(name, await self.folder.uploads(caller))
        if loaded.adapter is not None:
            voices_adapter(self._engine, caller, loaded.adapter)  # before any speech is sent
        caller.voices[folded] = None
        return loaded

    async def record(
        self, caller: Caller, info: VoiceInfo, upload: Upload, overwrite: bool
    ) -> VoiceInfo:
        """Store the speaker of a recording."""
        await self.folder.check_storable(caller, info.name, overwrite)
        limits = self._engine.settings.max_clip_bytes, self._engine.clip_rate
        voice = await recorded_voice(info, upload, self._engine.listener, *limits)
        return await self.folder.save(caller, voice, overwrite)

    def import_from(self, folder: Path) -> None:
        imported, problems = import_omni_voices(
            folder,
            self.folder.root,
            lambda audio: as_model_clip(as_clip(audio), self._engine.clip_rate),
        )
        logger.info("Imported %d voices from %s.", len(imported), folder)
        for problem in problems:
            logger.warning("Not imported: %s", printable(problem))

    def _stamps(self, store: VoiceStore, name: str) -> tuple[Stamp | None, Stamp | None]:
        """Of the upload and of the built-in voice, in one trip to a thread."""
        try:
            upload = store.stamp(name)
        except OSError:
            # A folder that is there may hold an upload which takes the built-in voice's place.
            if name not in RECIPES or os.path.isdir(self.folder.root.folder):  # noqa: PTH112
                raise
            upload = None
        return upload, self._builtin_stamp(name) if name in RECIPES else None

    def _builtin_stamp(self, name: str) -> Stamp | None:
        with suppress(OSError):
            return self.folder.root.stamp(builtin_name(name, self._engine), is_builtin=True)
        return None

    async def _builtin(self, name: str, stamp: Stamp | None) -> LoadedVoice:
        """It speaks whatever state the folder is in, since its recipe can always make it again."""
        stored_as = builtin_name(name, self._engine)
        if loaded := await self._known_builtin(stored_as, stamp):
            return loaded
        async with self._designing[name]:
            stamp = await _CHECKERS.run(self._builtin_stamp, name)
            if loaded := await self._known_builtin(stored_as, stamp):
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

    async def _known_builtin(self, stored_as: str, stamp: Stamp | None) -> LoadedVoice | None:
        if stored_as not in self._unstored:
            try:
                return await self._load(self.folder.root, stored_as, stamp, is_builtin=True)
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
            chunks = engine.speak(
                token_hex(16), design.prompt, design.args, seed, Urgency.CONTINUING
            )
            if voice := design.voice_of(join([chunk async for chunk in chunks])):
                return voice
        raise design.failure()


def names_of(uploads: list[VoiceInfo]) -> list[str]:
    """Every name that a request may give."""
    uploaded = {fold_name(info.name): info.name for info in uploads}
    return [DEFAULT_VOICE, *({name: name for name in RECIPES} | uploaded).values()]


def unknown_voice(name: str, uploads: list[VoiceInfo]) -> InvalidRequestError:
    names = names_of(uploads)
    known = ", ".join(names[:_NAMES_IN_AN_ERROR])
    more = ", ..." if len(names) > _NAMES_IN_AN_ERROR else "."
    return InvalidRequestError(f"Unknown voice {name!r}. The voices are: {known}{more}", "voice")


class BuiltinDesign:
    """For a server and offline alike: say `prompt` with each seed until a take gives a voice.

    It is one piece, which no lexicon, `piece_words` or `solver` changes, in steps of its own.
    """

    args = SpeechArgs(inference_timesteps=DEFAULT_FLOW_STEPS, solver="euler", alone=True)

    def __init__(self, name: str, engine: Engine) -> None:
        self._description, seed = RECIPES[name]
        self._name, self._engine = name, engine
        self.prompt = SpeakerPrompt().described(self._description).for_text(SAMPLE_TEXT)
        self.seeds = [seed_of(seed, 0, take) for take in range(TAKES)]

    def voice_of(self, take: Chunk) -> Voice | None:
        if take.finish_reason != "stop" or has_run_away([take]):
            return None
        info = VoiceInfo(
            name=builtin_name(self._name, self._engine),
            file_size=take.audio.samples.nbytes,
            ref_text=SAMPLE_TEXT,
            speaker_description=self._description,
        )
        return Voice(info, take.audio)

    def failure(self) -> SynthesisError:
        return SynthesisError(
            f"The built-in voice {self._name} could not be designed: its speech did not end in "
            f"time, or within --max-model-len {self._engine.positions}."
        )


def builtin_name(name: str, engine: Engine) -> str:
    """As it is stored: a test checkpoint must not leave its built-in voices to the real model."""
    shape = engine.config.scaffold
    return f"{name}@{shape.hidden}x{shape.layers}"
