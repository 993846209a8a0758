"""A book's finished speech: a folder of files, each named after all that went into it.

A passage's first take is KEY-0.flac, and passages that are alike share it. A take from `--redo`
belongs to one passage alone, and the one with the highest number is used. What the listener
said of a take is beside it, in a .json file.
"""

import asyncio
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vllm_voxtalker.client.api import Api
from vllm_voxtalker.client.files import replacing
from vllm_voxtalker.client.heard import SpeechReport
from vllm_voxtalker.client.outcome import CommandError

_NAME = re.compile(r"(?P<key>[0-9a-f]{32})(?:-(?P<take>\d+))?(?:\.cut)?\.flac")
# Far from the seeds that the server derives for a request's pieces and retakes.
_SEED_STEP = 1 << 48


def digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """One run at a time. The system frees the lock of one that is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock", blocking=False).acquire()
    except Timeout:
        raise CommandError(f"Another run is making this book, in {folder}.") from None
    with held:
        yield


def heard_in(part: Path) -> SpeechReport | None:
    notes = part.with_suffix(".json")
    try:
        return SpeechReport.model_validate_json(notes.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise CommandError(f"{notes} is damaged: delete it, and run this again.") from error


@dataclass(frozen=True, slots=True)
class Part:
    """One take of a passage. If it was cut short it is used, but doesn't count as done."""

    folder: Path
    name: str
    take: int = 0

    @property
    def is_done(self) -> bool:
        return self._file(is_complete=True).exists()

    def needs_saying(self, verify: bool) -> bool:
        """Speech is checked only as it is made."""
        if verify and self.is_done:
            heard = heard_in(self.file)
            return heard is None or heard.verification is None
        return not self.is_done

    @property
    def file(self) -> Path:
        return self._file(self.is_done)

    async def make(self, api: Api, text: str, fields: Mapping[str, Any], fingerprint: str) -> None:
        if self.take and "seed" in fields:
            fields = {**fields, "seed": (fields["seed"] + self.take * _SEED_STEP) % 2**63}
        flac = io.BytesIO()
        heard = await api.say(text, fields, flac)
        if heard.fingerprint != fingerprint:
            raise CommandError(
                "The voice, or the server's weights, lexicon or settings, changed during this run "
                "or differ between replicas. Run this again to say what the change affects."
            )
        await asyncio.to_thread(self._keep, flac, heard)

    def _keep(self, flac: io.BytesIO, heard: SpeechReport) -> None:
        """In this order, notes never describe another take."""
        path = self._file(heard.is_complete)
        path.with_suffix(".json").unlink(missing_ok=True)
        with replacing(path) as file:
            file.write(flac.getbuffer())
        if heard.words is not None:
            with replacing(path.with_suffix(".json")) as file:
                file.write(heard.model_dump_json().encode())

    def _file(self, is_complete: bool) -> Path:
        return self.folder / (self.name + (".flac" if is_complete else ".cut.flac"))


class Parts:
    """Gives a book's passages their parts, in reading order.

    Attributes:
        released: The keys of the finished parts that release 0.1.0 left, which have no number.
    """

    def __init__(self, folder: Path) -> None:
        self.released: set[str] = set()
        self._folder = folder
        self._takes: dict[str, int] = {}
        self._seen: Counter[str] = Counter()
        for found in filter(None, (_NAME.fullmatch(file.name) for file in folder.iterdir())):
            key, take = found["key"], found["take"]
            if take is not None:
                self._takes[key] = max(int(take), self._takes.get(key, 0))
            elif found[0] == f"{key}.flac":
                self.released.add(key)

    def has(self, key: str) -> bool:
        """Whether such a passage has been said before."""
        return key in self.released or key in self._takes or digest(key, 1) in self._takes

    def next(self, key: str, is_redone: bool) -> Part:
        self._seen[key] += 1
        own = digest(key, self._seen[key])
        if take := self._takes.get(own, 0) + is_redone:
            return Part(self._folder, f"{own}-{take}", take)
        return Part(self._folder, key if key in self.released else f"{key}-0")
