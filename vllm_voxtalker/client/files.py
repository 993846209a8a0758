"""Files that appear whole or not at all."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO
from uuid import uuid4

# Windows has no flock and needs none: there, an open file can be neither removed nor renamed.
if _HAS_FLOCK := find_spec("fcntl") is not None:
    import fcntl

STANDARD_OUTPUT = Path("-")

_PARTIAL = ".voxtalker-*.partial"
_NO_SPACE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def check_writable(path: Path) -> None:
    """Raises what `replacing` would, before any time is spent on speech."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if path == STANDARD_OUTPUT or _is_device(path):
        return
    try:
        # Where Windows denies a folder, tempfile keeps trying other names.
        (probe := _partial_beside(path.resolve())).touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path.parent) from error


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A write that finds no space names no file, or a partial one. This gives it its path."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE and Path(error.filename or _PARTIAL).match(_PARTIAL):
            name = "standard output" if path == STANDARD_OUTPUT else path
            raise OSError(error.errno, error.strerror, name) from error
        raise


def writing_temporaries() -> AbstractContextManager[None]:
    return writing_to(Path(tempfile.gettempdir()))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block succeeds. A stream is just written."""
    with writing_to(path), _replacing(path) as file:
        yield file


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif _is_device(path):
        with path.open("wb") as file:
            yield file
    else:
        path = path.resolve()  # a link keeps pointing at the file
        partial = _partial_beside(path)
        try:
            with partial.open("xb") as file:
                if _HAS_FLOCK:
                    with suppress(OSError):  # where nothing can be locked, nothing is removed
                        fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    shutil.copymode(path, partial)
                if not _HAS_FLOCK:
                    file.close()
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """The unfinished files of a command that was killed. A living one keeps its own locked."""
    for partial in folder.glob(_PARTIAL):
        with suppress(OSError), ExitStack() as stack:
            if _HAS_FLOCK:
                fcntl.flock(stack.enter_context(partial.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


def expand_wildcards(given: Path) -> list[Path]:
    """For Windows, whose shells leave `*` and `?` to the program."""
    pattern = str(given.relative_to(given.anchor)).replace("[", "[[]")
    found = Path(given.anchor).glob(pattern) if {"*", "?"} & set(pattern) else ()
    return sorted(found) or [given]


def identity(path: Path) -> object:
    """Equal for all names of one file, as `a.srt` and `A.SRT` are on macOS and Windows."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _partial_beside(path: Path) -> Path:
    return path.with_name(_PARTIAL.replace("*", uuid4().hex))


def _is_device(path: Path) -> bool:
    """Or a pipe. Renaming a file over it would destroy it."""
    return path.exists() and not path.is_file()
