"""Who may open a voices folder: its user and, where it is shared, its group. Nobody else."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_OWN_FOLDERS = "uploaded", "builtin", "imported", "tenants"
_OWN_FILES = "lock", "partial"


def make_folder(folder: Path) -> None:
    """With any parents that are missing."""
    if not folder.parent.is_dir():
        make_folder(folder.parent)
    with suppress(FileExistsError):
        folder.mkdir(0o770)
        with suppress(OSError):  # some file systems have no modes
            _restrict(folder)


def private_opener(path: str, flags: int) -> int:
    """For `open`. A new file is never open to others, even for a moment."""
    descriptor = os.open(path, flags, 0o660)
    with suppress(OSError):  # another replica's user made it
        _restrict(Path(path))
    return descriptor


def close_to_others(folder: Path) -> list[str]:
    """Restrict what earlier releases stored. Returns a message for each folder that stays open."""
    try:
        entries = list(folder.iterdir())
    except OSError:
        return []
    own = [entry for entry in entries if entry.name in _OWN_FOLDERS + _OWN_FILES]
    # A folder that holds other things too, such as a home folder, is not ours to change.
    if own and own == entries:
        with suppress(OSError):  # its group is the operator's choice, and stays
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~stat.S_IRWXO)
    problems = []
    for path in (*own, *(inner for each in own for inner in each.rglob("*"))):
        try:
            if path.stat().st_mode & stat.S_IRWXO:
                _restrict(path)
        except OSError as error:
            if path in own and path.is_dir():
                problems.append(
                    f"Other users can read {path}: {error.strerror}. Run chmod o= on it."
                )
    return problems


def _restrict(path: Path) -> None:
    """A group that may write in a folder gets all that is put there, whatever the umask."""
    mode, parent = path.lstat().st_mode, path.parent.stat()
    if stat.S_ISLNK(mode):  # what it leads to is not ours
        return
    with suppress(OSError):  # the server must still read what a command wrote under sudo
        if path.lstat().st_uid == 0 != parent.st_uid:
            os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)
    with suppress(OSError):  # this user is not in that group
        if parent.st_mode & (stat.S_IWGRP | stat.S_ISVTX) == stat.S_IWGRP:
            os.chown(path, -1, parent.st_gid)
            mode |= (mode & stat.S_IRWXU) >> 3
    path.chmod(stat.S_IMODE(mode) & ~stat.S_IRWXO)
