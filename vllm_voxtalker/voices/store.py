"""A folder of voices that any number of processes can share."""

import fcntl
import hashlib
import os
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.voices.file import (
    DEFAULT_VOICE,
    Voice,
    VoiceFileError,
    VoiceInfo,
    fold_name,
    read_voice,
    read_voice_info,
    serialize_voice,
)

MAX_NAME_LENGTH = 256
MAX_NOTE_LENGTH = 4096  # OpenAI's limit on instructions
_SUFFIX = ".voice"

Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class VoiceListing:
    """The uploaded voices in order of name, and a message for each file that can't be read."""

    voices: list[VoiceInfo]
    problems: list[str]


class VoiceStore:
    """Uploaded and built-in voices, one file each. A name in one kind says nothing of the other.

    Writers take turns under a lock on the folder, and a file appears only by a rename, so readers
    need no lock and never see part of one. Nothing is created until the first write.
    """

    def __init__(self, folder: Path, max_voices: int) -> None:
        self._folder = folder
        self._uploaded = folder / "uploaded"
        self._builtin = folder / "builtin"
        self._max_voices = max_voices

    def load(self, name: str, *, is_builtin: bool = False) -> Voice | None:
        try:
            return read_voice(self._path(name, is_builtin))
        except FileNotFoundError:
            return None

    def stamp(self, name: str, *, is_builtin: bool = False) -> Stamp | None:
        """A value that changes whenever `load` would, or None if there is no such voice.

        A cache must take the stamp before it loads: the other order can pair an old voice with a
        new stamp for good.
        """
        try:
            status = self._path(name, is_builtin).stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def list(self) -> VoiceListing:
        voices, problems = [], []
        for path in self._uploaded.glob(f"*{_SUFFIX}"):
            try:
                info = read_voice_info(path)
            except FileNotFoundError:
                continue  # Deleted since the folder was read.
            except VoiceFileError as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(f"The voice file {path.name} can't be read: {error.strerror}.")
            else:
                if path.name == _file_name(info.name):
                    voices.append(info)
                else:
                    problems.append(f"{path.name} must be named {_file_name(info.name)}.")
        return VoiceListing(sorted(voices, key=lambda info: fold_name(info.name)), sorted(problems))

    def save(self, voice: Voice) -> Voice:
        """Store an upload in place of any of the same name, and return it as stored."""
        voice = replace(voice, info=check_info(voice.info))
        path = self._path(voice.info.name)
        data = serialize_voice(voice)
        with self._lock():
            count = sum(1 for _ in self._uploaded.glob(f"*{_SUFFIX}"))
            if count >= self._max_voices and not path.exists():
                raise InvalidRequestError(
                    f"The limit of {self._max_voices} stored voices is reached; delete one first.",
                    "name",
                )
            self._write(path, data)
        return voice

    def save_builtin(self, voice: Voice) -> None:
        """The first one stored stays, so every process has the same. It counts towards no limit."""
        path = self._path(voice.info.name, is_builtin=True)
        with self._lock():
            if not path.exists():
                self._write(path, serialize_voice(voice))

    def delete(self, name: str) -> bool:
        """Delete an upload, even a damaged one, and say whether there was one."""
        path = self._path(name)
        try:
            path.unlink()
        except FileNotFoundError:
            return False
        _sync_folder(path.parent)
        return True

    def _path(self, name: str, is_builtin: bool = False) -> Path:
        return (self._builtin if is_builtin else self._uploaded) / _file_name(name)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Exclude other threads and processes. The system frees the lock of one that dies."""
        for folder in (self._uploaded, self._builtin):
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                _sync_folder(self._folder)
        with (self._folder / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _write(self, path: Path, data: bytes) -> None:
        # Under the lock one name serves every write, so crashes leave at most one stray file.
        partial = self._folder / "partial"
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                # Inode numbers are reused, and the file system's own clock ticks too slowly to
                # tell two quick writes apart in a stamp.
                now = time.time_ns()
                os.utime(file.fileno(), ns=(now, now))
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_folder(path.parent)


def check_info(info: VoiceInfo) -> VoiceInfo:
    """Return a new voice's name and notes, trimmed, or raise `InvalidRequestError`."""
    name = info.name.strip()
    if not 1 <= len(name) <= MAX_NAME_LENGTH:
        raise InvalidRequestError(
            f"A voice's name must have 1 to {MAX_NAME_LENGTH} characters.", "name"
        )
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InvalidRequestError(
            "A voice's name can't hold control characters or lone surrogates.", "name"
        )
    if fold_name(name) == DEFAULT_VOICE:
        raise InvalidRequestError("The name 'default' is reserved: it means no voice.", "name")
    for note in ("consent", "ref_text", "speaker_description"):
        if len(getattr(info, note) or "") > MAX_NOTE_LENGTH:
            raise InvalidRequestError(
                f"{note} must have at most {MAX_NOTE_LENGTH} characters.", note
            )
    ref_text = (info.ref_text or "").strip() or None
    description = (info.speaker_description or "").strip() or None
    return replace(info, name=name, ref_text=ref_text, speaker_description=description)


def _file_name(name: str) -> str:
    return hashlib.sha256(fold_name(name).encode(errors="surrogatepass")).hexdigest() + _SUFFIX


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
