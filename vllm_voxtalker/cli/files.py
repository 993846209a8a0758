"""Files that appear whole or not at all."""

import errno
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

STANDARD_OUTPUT = Path("-")

_PARTIAL = ".voxtalker-*.partial"


def check_writable(path: Path) -> None:
    """Raises what `replacing` would, before any time is spent on speech."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if path == STANDARD_OUTPUT or _is_device(path):
        return
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, path.parent) from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block succeeds. A stream is just written."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif _is_device(path):
        with path.open("wb") as file:
            yield file
    else:
        path = path.resolve()  # a link keeps pointing at the file
        partial = path.with_name(_PARTIAL.replace("*", uuid4().hex))
        try:
            with partial.open("xb") as file:
                with suppress(OSError):  # where nothing can be locked, nothing is removed
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    shutil.copymode(path, partial)
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """The unfinished files of a command that was killed. A living one keeps its own locked."""
    for partial in folder.glob(_PARTIAL):
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


def _is_device(path: Path) -> bool:
    """Or a pipe. Renaming a file over it would destroy it."""
    return path.exists() and not path.is_file()
