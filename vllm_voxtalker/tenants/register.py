"""Whose each folder below `tenants/` is. A name may pass to another tenant, so keys decide."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from vllm_voxtalker.tenants.file import NAME
from vllm_voxtalker.voices.store import LOCK_SECONDS, locked, write_file

# A name's first tenant has `acme`, and later ones `acme@2` and so on.
_FOLDER = re.compile(rf"^{NAME.pattern}(@[0-9]+)?$")

T = TypeVar("T")


class RegisterError(ValueError):
    """The register can't be read, so nobody can tell whose a folder is."""


class Record(BaseModel):
    name: str
    # As the tenants file last had it. A folder from before the register is `unclaimed`.
    state: Literal["listed", "suspended", "removed", "unclaimed"]
    id: str = Field(default_factory=lambda: token_hex(16))
    key_hashes: list[str] = []  # of every key that it has had


class Records(BaseModel):
    version: Literal[1] = 1
    salt: str = Field(default_factory=lambda: token_hex(16))
    folders: dict[Annotated[str, StringConstraints(pattern=_FOLDER)], Record] = {}
    # Hashes of erased folders' names. None is given out again, as a request may still hold it.
    retired: list[str] = []

    def named(self, name: str) -> dict[str, Record]:
        return {folder: record for folder, record in self.folders.items() if record.name == name}

    def folder_of(self, name: str, keys: Collection[str]) -> str | None:
        """That of a tenant who is listed so, if it is one that was seen before."""
        named, hashes = self.named(name), self._hashes(name, keys)
        known = [folder for folder in named if hashes.intersection(named[folder].key_hashes)]
        if known:  # with keys of several, it is the one that was listed last
            return max(reversed(known), key=lambda folder: named[folder].state != "removed")
        states = ("unclaimed",) if keys else ("unclaimed", "suspended")
        return next((folder for folder in named if named[folder].state in states), None)

    def add(self, name: str) -> str:
        taken = {folder.lower() for folder in self.folders}  # some file systems ignore case
        choices = (name if number == 1 else f"{name}@{number}" for number in count(1))
        free = (folder for folder in choices if folder.lower() not in taken)
        folder = next(each for each in free if self._retired_as(each) not in self.retired)
        self.folders[folder] = Record(name=name, state="listed")
        return folder

    def add_keys(self, folder: str, keys: Collection[str]) -> None:
        record = self.folders[folder]
        record.key_hashes += sorted(self._hashes(record.name, keys).difference(record.key_hashes))

    def set_aside(self, folder: str) -> None:
        if self.folders[folder].state != "removed":
            self.folders[folder] = self.folders.pop(folder)  # they stay in order of removal
            self.folders[folder].state = "removed"

    def forget(self, folder: str) -> Record | None:
        self.retired.append(self._retired_as(folder))
        return self.folders.pop(folder, None)

    def _retired_as(self, folder: str) -> str:
        return hashlib.sha256(f"{self.salt} {folder.lower()}".encode()).hexdigest()[:32]

    def _hashes(self, name: str, keys: Collection[str]) -> set[str]:
        return {slow_hash(key, f"{self.salt} {name}") for key in keys}


class Register:
    """The file of `Records` that all workers, replicas and commands share."""

    def __init__(self, voices_folder: Path) -> None:
        self.folder = voices_folder / "tenants"
        self.path = self.folder / "_register" / "register.json"  # no name opens with `_`
        self._stored: bytes | None = None
        self._records: Records | None = None

    def has_changed(self) -> bool:
        return self._read() != self._stored

    def load(self) -> Records:
        """What is stored, with this process's changes if they could not be."""
        stored = self._read()
        if stored is not None and stored != self._stored:
            try:
                self._records = Records.model_validate_json(stored)
            except ValidationError:
                raise self._error("it is damaged, or a later release wrote it") from None
        records = self._records or Records()
        found = set(self._folders())
        # If a name has passed on, the register is not new but lost.
        passed_on = {folder.partition("@")[0] for folder in found if "@" in folder}
        for folder in sorted(found - records.folders.keys()):
            name = folder.partition("@")[0]
            is_new = self._records is None and name not in passed_on
            records.folders[folder] = Record(name=name, state="unclaimed" if is_new else "removed")
        self._stored, self._records = stored, records
        return records

    def change(self, edit: Callable[[Records], T]) -> T:
        """`edit` runs outside the lock, as hashing is slow, and again if another got in first."""
        while True:
            records = self.load()
            result = edit(records)
            data = records.model_dump_json(indent=1).encode()
            if data == self._stored:
                return result
            with locked(self.path.parent, self.path.parent, LOCK_SECONDS):
                if not self.has_changed():
                    write_file(self.path, data, self.path.parent)
                    self._stored = data
                    return result

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._error(str(error.strerror).lower()) from None

    def _folders(self) -> Iterator[str]:
        try:
            with suppress(FileNotFoundError):
                for path in self.folder.iterdir():
                    if _FOLDER.fullmatch(path.name) and path.is_dir():
                        yield path.name
        except OSError as error:
            raise self._error(str(error.strerror).lower()) from None

    def _error(self, problem: str) -> RegisterError:
        return RegisterError(f"The register of tenants, {self.path}, can't be used: {problem}.")


@cache
def slow_hash(key: str, salt: str) -> str:
    """People choose short keys too, so this is a password's hash."""
    return hashlib.scrypt(key.encode(), salt=salt.encode(), n=2**13, r=8, p=1, dklen=16).hex()
