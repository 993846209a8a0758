"""A book's finished speech: a folder of files, each named after all that went into it."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_voxtalker.cli.book.manuscript import Text
from vllm_voxtalker.cli.client.api import Api
from vllm_voxtalker.cli.files import replacing

_QUOTED = 40


def digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Part:
    """The speech of one passage. A take that was cut short is used, but doesn't count as done."""

    folder: Path
    manner: str  # a digest of the voice and the options
    input: str
    place: str = field(compare=False)  # in the book, for messages

    @property
    def is_done(self) -> bool:
        return self._file(is_complete=True).exists()

    @property
    def file(self) -> Path:
        return self._file(self.is_done)

    async def make(self, api: Api, fields: Mapping[str, Any]) -> None:
        flac = io.BytesIO()
        is_complete = await api.say(self.input, fields, flac)
        with replacing(self._file(is_complete)) as file:
            file.write(flac.getbuffer())

    def _file(self, is_complete: bool) -> Path:
        suffix = ".flac" if is_complete else ".cut.flac"
        return self.folder / (digest(self.manner, self.input) + suffix)


def parts_of(texts: list[Text], folder: Path, manner: str) -> list[Part]:
    """In reading order. Passages that are alike give equal parts."""
    return [
        Part(folder, manner, text.as_input(passage), f"{text.source}, at {passage[:_QUOTED]!r}")
        for text in texts
        for passage in text.passages
    ]
