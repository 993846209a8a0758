"""The one voice of a book. If none was given, it is a clip of the opening words, made once."""

import io
from argparse import Namespace
from pathlib import Path
from typing import Any

import soundfile

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.cli.book.manuscript import Text
from vllm_voxtalker.cli.book.parts import digest
from vllm_voxtalker.cli.client.api import Api
from vllm_voxtalker.cli.files import replacing
from vllm_voxtalker.cli.outcome import CommandError
from vllm_voxtalker.cli.voice_options import data_url, speech_fields
from vllm_voxtalker.cli.voices import stored_voices
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.speech.plan import anchor_from, anchor_text
from vllm_voxtalker.voices.file import fold_name, names_a_voice


class BookVoice:
    def __init__(self, args: Namespace, folder: Path, texts: list[Text]) -> None:
        self._fields = speech_fields(args)
        self._texts = texts
        self._model = args.model
        self._clip: Path | None = None
        self._stored: list[tuple[int, int]] = []
        if names_a_voice(name := fold_name(args.voice or "")):
            # A voice that was stored anew under the same name is another speaker.
            same = (voice for voice in stored_voices(args) if fold_name(voice["name"]) == name)
            self._stored = [(voice["created_at"], voice["file_size"]) for voice in same]
        elif not args.ref_audio:
            # Not the opening's words, or an edit to them would recast the whole book.
            casting = digest(args.model, args.instructions, texts[0].description, args.seed)
            self._clip = folder / f"narrator-{casting}.flac"

    @property
    def is_cast(self) -> bool:
        return self._clip is None or self._clip.exists()

    def fields(self) -> dict[str, Any]:
        """Of each passage's request."""
        clip = {"ref_audio": data_url(self._clip.read_bytes())} if self._clip else {}
        return self._fields | clip

    def manner(self) -> str:
        """A digest of all that decides how a passage sounds."""
        return digest(self.fields(), self._model, self._stored)

    async def cast(self, api: Api) -> None:
        if self._clip is None or self.is_cast:
            return
        first, flac = self._texts[0], io.BytesIO()
        words = anchor_text(passage for text in self._texts for passage in text.passages)
        await api.say(first.as_input(words), self._fields | {"max_new_tokens": None}, flac)
        samples, rate = soundfile.read(io.BytesIO(flac.getvalue()), dtype="float32")
        try:
            clip = anchor_from([Audio(samples, rate)])
        except InvalidRequestError as error:
            raise CommandError(
                f"The opening words gave no voice for the rest. {error} Give a --voice."
            ) from error
        with replacing(self._clip) as file:
            file.write(encode_file(clip.samples, "flac", rate, rate))
