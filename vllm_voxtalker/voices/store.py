"""A folder of voices that any number of processes can share."""

import hashlib
import os
import stat
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_voxtalker.errors import InvalidRequestError, NameTakenError, OverloadedError
from vllm_voxtalker.threads import stop_if_abandoned
from vllm_voxtalker.voices.access import close_to_others, make_folder, private_opener
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import (
    DEFAULT_VOICE,
    Voice,
    VoiceFileError,
    VoiceInfo,
    duration_of,
    fold_name,
    read_voice,
    read_voice_info,
    serialize_voice,
)

MAX_NAME_LENGTH = 256
MAX_NOTE_LENGTH = 4096  # OpenAI's limit on instructions
LOCK_SECONDS = 10.0
_BUILTIN_LOCK_SECONDS = 1.0  # speech is waiting
_POLL_SECONDS = 0.02
_SUFFIX = ".voice"

Stamp = tuple[int, int, int]


class VoiceLimitError(InvalidRequestError):
    """The store holds as many uploads as it may."""


@dataclass(frozen=True)
class VoiceListing:
    """The uploaded voices in order of name, and a message for each file that can't be read."""

    voices: list[VoiceInfo]
    problems: list[str]


class VoiceStore:
    """Uploaded and built-in voices, one file each. A name in one kind says nothing of the other.

    Writers take turns under a lock for each kind, and a file appears only by a rename, so readers
    need no lock and never see part of one. Nothing is created until the first write.
    """

    def __init__(self, folder: Path, max_voices: int) -> None:
        self.folder = folder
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
        try:
            paths = upload_paths(self.folder)
        except OSError as error:
            return VoiceListing([], [f"{self._uploaded} can't be read: {error.strerror}."])
        for path in paths:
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

    def check_storable(self, name: str, overwrite: bool) -> None:
        is_stored = self.stamp(name) is not None
        if not overwrite and (is_stored or fold_name(name) in RECIPES):
            raise NameTakenError(f"There is already a voice named {name.strip()!r}.", "name")
        if not is_stored and len(upload_paths(self.folder)) >= self._max_voices:
            raise VoiceLimitError(
                f"The limit of {self._max_voices} stored voices is reached; delete one first.",
                "name",
            )

    def save(self, voice: Voice, overwrite: bool = True) -> Voice:
        """Store an upload in place of any of the same name, and return it as stored."""
        duration = duration_of(len(voice.audio.samples), voice.audio.sample_rate)
        voice = replace(voice, info=replace(check_info(voice.info), duration=duration))
        path = self._path(voice.info.name)
        data = serialize_voice(voice)
        with locked(self.folder, self._uploaded, LOCK_SECONDS):
            self.check_storable(voice.info.name, overwrite)
            if self._uploaded.stat().st_mode & stat.S_IRWXO:  # as an earlier release made it
                close_to_others(self.folder)
            write_file(path, data, self.folder)
        return voice

    def save_builtin(self, voice: Voice) -> Voice:
        """The first sound one stays and is returned, so every process has the same.

        It counts towards no limit. A damaged file is kept under another name.
        """
        path = self._path(voice.info.name, is_builtin=True)
        with locked(self._builtin, self._builtin, _BUILTIN_LOCK_SECONDS):
            try:
                with suppress(FileNotFoundError):
                    return read_voice(path)
            except VoiceFileError:
                path.replace(path.with_suffix(".damaged"))
            write_file(path, serialize_voice(voice), self._builtin)
        return voice

    def check_writable(self) -> None:
        """Raise the `OSError` that a first write would, and leave nothing behind."""
        nearest = next(p for p in (self._uploaded, *self._uploaded.parents) if os.path.lexists(p))
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"?")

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


def upload_paths(folder: Path) -> list[Path]:
    """Damaged ones too."""
    try:  # a glob would take a folder that can't be read for an empty one
        return [path for path in (folder / "uploaded").iterdir() if path.suffix == _SUFFIX]
    except FileNotFoundError:
        return []


def locked_out(seconds: float) -> OverloadedError:
    return OverloadedError(
        f"The voices folder stayed locked for {seconds:g} s, so nothing was stored. Try again soon."
    )


@contextmanager
def locked(folder: Path, destination: Path, seconds: float) -> Iterator[None]:
    """Exclude other threads and processes. The system frees the lock of one that dies."""
    import fcntl  # a client on Windows imports this module, but stores nothing itself

    if not destination.is_dir():
        make_folder(destination)
        _sync_folder(destination.parent)
    deadline = time.monotonic() + seconds
    with open(folder / "lock", "ab", opener=private_opener) as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise locked_out(seconds) from None
            time.sleep(_POLL_SECONDS)
            stop_if_abandoned()
        yield


def write_file(path: Path, data: bytes, locked_folder: Path) -> None:
    # Under the lock one name serves every write, so crashes leave at most one stray file.
    partial = locked_folder / "partial"
    try:
        partial.unlink(missing_ok=True)  # a crash's, with its owner and mode
        with open(partial, "wb", opener=private_opener) as file:
            file.write(data)
            file.flush()
            # Inode numbers are reused, and the file system's own clock ticks too slowly to tell
            # two quick writes apart in a stamp.
            now = time.time_ns()
            os.utime(file.fileno(), ns=(now, now))
            os.fsync(file.fileno())
        stop_if_abandoned()  # a client that was told of a failure must not find its voice replaced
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
    if name in (".", ".."):
        raise InvalidRequestError(f"A voice can't be named {name!r}: no URL can end so.", "name")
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
