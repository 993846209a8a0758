"""The server's fingerprints for a book's speakers, kept beside the parts that they stand for.

Earlier releases kept none. So a speaker's first fingerprint is left out of its parts' keys, and
their parts count as made with it.
"""

import re
from argparse import Namespace
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, TypeAdapter

from vllm_voxtalker.book.parts import digest
from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT
from vllm_voxtalker.client.files import replacing
from vllm_voxtalker.client.outcome import CommandError

# Flags that lead vLLM to files which only it can find.
_NAMES_FILES = re.compile(r"--conf|lexicon|lora|tokenizer|revision|download|voices.folder")


class _Stated(BaseModel):
    first: str
    latest: str
    own_engine: str | None  # its stamp, if the latest is not from a server


_FILE = TypeAdapter(dict[str, _Stated])


class Fingerprints:
    """A speaker is known by its `options`: a digest of its voice and its requests' fields."""

    def __init__(self, args: Namespace, folder: Path) -> None:
        self._path = folder / "fingerprints.json"
        self._own_engine = None if args.url else _stamp_of_own_engine(args)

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


def _stamp_of_own_engine(args: Namespace) -> str:
    """It changes whenever that engine's fingerprints could, and needs no vLLM."""
    if any(map(_NAMES_FILES.search, args.vllm_flags)):
        return uuid4().hex
    folder = Path(checkpoint := args.model or DEFAULT_CHECKPOINT)
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache  # which a client lacks

        with suppress(ValueError):  # it is no repository's name
            if isinstance(config := try_to_load_from_cache(checkpoint, "config.json"), str):
                folder = Path(config).parent
    files = {str(file.resolve()): file.stat() for file in folder.glob("*") if file.is_file()}
    changes = {name: (status.st_size, status.st_ctime_ns) for name, status in files.items()}
    return digest(changes, args.vllm_flags, str(args.voices_folder))
