"""Who says each passage, and so its request. A speaker with no clip is first given one."""

import io
from argparse import Namespace
from functools import cached_property
from pathlib import Path
from typing import Any

import soundfile
from pydantic import BaseModel, TypeAdapter

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.book.parts import digest
from vllm_voxtalker.client.api import Api
from vllm_voxtalker.client.checkpoint import own_engine_stamp
from vllm_voxtalker.client.files import replacing
from vllm_voxtalker.client.manuscript import Passage, Text
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.voice_options import data_url, speech_fields
from vllm_voxtalker.client.voices import stored_voices
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.config import VaeConfig
from vllm_voxtalker.serving.plan import VoiceName, voice_name_of
from vllm_voxtalker.serving.speakers import anchor_from, anchor_text
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import fold_name, names_a_voice


class _Stated(BaseModel):
    first: str
    latest: str
    own_engine: str | None  # its stamp, if the latest is not from a server


_FILE = TypeAdapter(dict[str, _Stated])


class KnownFingerprints:
    """The server's fingerprints for a book's speakers, kept beside the parts that they stand for.

    A speaker is known by its `options`: a digest of its voice and its requests' fields. Release
    0.1.0 kept no fingerprints, so a speaker's first is left out of its parts' keys.
    """

    def __init__(self, args: Namespace, folder: Path) -> None:
        self._path = folder / "fingerprints.json"
        self._own_engine = None if args.url else own_engine_stamp(args)

    @cached_property
    def _stated(self) -> dict[str, _Stated]:
        """Not read until the run holds the folder."""
        try:
            return _FILE.validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise CommandError(
                f"{self._path} is damaged, so nothing says what made the parts: delete its folder."
            ) from error

    def may_have_changed(self, options: str) -> bool:
        """A server is always asked. An engine is slow to start, so only if its stamp is new."""
        if self._own_engine is None:
            return True
        stated = self._stated.get(options)
        return stated is not None and stated.own_engine not in (None, self._own_engine)

    def keep(self, fingerprints: dict[str, str]) -> None:
        for options, latest in fingerprints.items():
            first = self._stated[options].first if options in self._stated else latest
            self._stated[options] = _Stated(first=first, latest=latest, own_engine=self._own_engine)
        with replacing(self._path) as file:
            file.write(_FILE.dump_json(self._stated, indent=1))

    def latest(self, options: str) -> str:
        return self._stated[options].latest

    def manner(self, options: str) -> str:
        stated = self._stated.get(options)
        is_first = stated is None or stated.latest == stated.first
        return options if is_first else digest(options, self.latest(options))


# A passage in a <voice> takes none of these from the book's own speaker.
_OWN_FIELDS = "voice", "ref_audio", "ref_text", "clone_mode", "instructions"

Lines = list[tuple[Text, Passage]]


class BookVoice:
    """The book's own speaker is None. `key` and `fields` need every speaker to be cast."""

    def __init__(self, args: Namespace, folder: Path, texts: list[Text]) -> None:
        self._lexicon = read_lexicon(args.lexicon, args.encoding) if args.lexicon else None
        self._normalize = args.normalize
        self._model = args.model
        self._lines: dict[VoiceName, Lines] = {}
        for text in texts:
            for passage in text.passages:
                self._lines.setdefault(voice_name_of(passage.voice), []).append((text, passage))
        own = speech_fields(args)
        shared = {name: value for name, value in own.items() if name not in _OWN_FIELDS}
        named = {name: shared | {"voice": name} for name in self._lines}
        self._fields: dict[VoiceName, dict[str, Any]] = named | {None: own}
        self._stamps = _stamps(args, self._lines)
        self._fingerprints = KnownFingerprints(args, folder)
        self._digests: dict[VoiceName, str] = {}
        self._clips: dict[VoiceName, Path] = {}
        for speaker, ((text, _), *_) in self._lines.items():
            fields = self._fields[speaker]
            if not (names_a_voice(fields.get("voice", "")) or "ref_audio" in fields):
                # Not the first words, or an edit to them would recast the whole book.
                look = (speaker,) if speaker else (args.instructions, text.description)
                name = f"narrator-{digest(args.model, *look, args.seed)}.flac"
                self._clips[speaker] = folder / name

    @property
    def is_cast(self) -> bool:
        return all(clip.exists() for clip in self._clips.values())

    @property
    def needs_casting(self) -> bool:
        """Whether a server must be asked, before it is known which parts still hold."""
        options = map(self._options, self._lines)
        return not self.is_cast or any(map(self._fingerprints.may_have_changed, options))

    async def cast(self, api: Api) -> None:
        for speaker, clip in self._clips.items():
            if not clip.exists():
                await self._make_clip(api, self._lines[speaker], clip)
        stated = {
            self._options(speaker): await api.fingerprint(self._fields[speaker].get("voice"))
            for speaker in self._lines
        }
        self._fingerprints.keep(stated)

    def manner(self, speaker: VoiceName = None) -> str:
        """A digest of a speaker's voice, the options and the server."""
        return self._fingerprints.manner(self._options(speaker))

    def fingerprint(self, passage: Passage) -> str:
        """The one that its speech must come with, once `cast` has run."""
        return self._fingerprints.latest(self._options(voice_name_of(passage.voice)))

    def key(self, text: Text, passage: Passage) -> str:
        """A digest of all that decides how a passage sounds."""
        speaker = voice_name_of(passage.voice)
        description = None if speaker else text.description
        manner, reading = self.manner(speaker), self._reading(passage.text)
        return passage.released_key or digest(manner, description, passage.text, reading)

    def fields(self, text: Text, passage: Passage) -> dict[str, Any]:
        speaker = voice_name_of(passage.voice)
        fields = self._fields[speaker] | self._reading(passage.text)
        descriptions = fields.get("instructions"), None if speaker else text.description
        instructions = ", ".join(filter(None, descriptions)) or None
        return fields | {"markup": False, "instructions": instructions}

    def is_as_written(self, passage: Passage) -> bool:
        """Whether the book's own speaker says the passage, with no word respelled."""
        return passage.voice is None and not self._reading(passage.text)

    def _options(self, speaker: VoiceName) -> str:
        if speaker not in self._digests:
            fields = self._fields[speaker]
            if speaker in self._clips:
                fields["ref_audio"] = data_url(self._clips[speaker].read_bytes())
            stamp = self._stamps.get(fold_name(fields.get("voice", "")), [])
            self._digests[speaker] = digest(fields, self._model, stamp)
        return self._digests[speaker]

    async def _make_clip(self, api: Api, lines: Lines, path: Path) -> None:
        (text, first), flac = lines[0], io.BytesIO()
        words = anchor_text(passage.text for _, passage in lines)
        fields = self.fields(text, Passage(words, words, voice=first.voice))
        # Every request carries the clip, and the model hears it at this rate.
        fields |= {"max_new_tokens": None, "sample_rate": VaeConfig().sample_rate}
        await api.say(words, fields, flac)
        samples, rate = soundfile.read(io.BytesIO(flac.getvalue()), dtype="float32")
        try:
            clip = anchor_from([Audio(samples, rate)])
        except InvalidRequestError as error:
            raise CommandError(
                f"The opening words gave no voice for the rest. {error} Give a --voice."
            ) from error
        with replacing(path) as file:
            file.write(encode_file(clip.samples, "flac", rate, rate))

    def _reading(self, words: str) -> dict[str, Any]:
        """Only the lexicon's entries that occur, so that a new one says only its passages again."""
        edits = self._lexicon.find_edits(words) if self._lexicon else ()
        lexicon = {words[start:end]: spelling.strip() for start, end, spelling in edits}
        fields = {"lexicon": lexicon, "normalize": self._normalize}
        return {name: value for name, value in fields.items() if value}


def _stamps(args: Namespace, lines: dict[VoiceName, Lines]) -> dict[str, list[tuple[int, int]]]:
    """By name. A voice that was stored anew under the same name is another speaker."""
    names = [name for name in lines if name and names_a_voice(name)]
    if not (names or names_a_voice(args.voice or "")):
        return {}
    stamps = {
        fold_name(voice["name"]): [(voice["created_at"], voice["file_size"])]
        for voice in stored_voices(args)
    }
    for name in names:
        if name not in stamps and name not in RECIPES:
            text, passage = lines[name][0]
            raise CommandError(f"{text.place_of(passage)}: Unknown voice {passage.voice!r}.")
    return stamps
