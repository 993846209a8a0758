"""Numbers that all of a server's API workers share, so that a limit is the server's."""

import mmap
import os
from pathlib import Path

from vllm_voxtalker.errors import StorageError
from vllm_voxtalker.workers.supervisor import shared_name

_CELL_BYTES = 8


class SharedNumber:
    """A sum of one cell for each worker. A worker adds only to its own, so nobody needs a lock."""

    def __init__(self, cells: "memoryview[float]", worker: int) -> None:
        self._cells, self._worker = cells, worker

    @property
    def total(self) -> float:
        return sum(self._cells)

    def add(self, amount: float) -> None:
        self._cells[self._worker] += amount

    def set(self, value: float) -> None:
        """For a number that nobody adds to. The last worker to set it wins."""
        self._cells[0] = value


class SharedNumbers(dict[str, SharedNumber]):
    """By name. Each is made, as zero, on first use."""

    def __init__(self, worker: int = 0, workers: int = 1, folder: Path | None = None) -> None:
        """`folder` is one that several workers share. It may hold the files of another server, or
        of one that was killed with requests open."""
        self._worker, self._size, self._folder = worker, workers * _CELL_BYTES, folder

    def __missing__(self, name: str) -> SharedNumber:
        cells = memoryview(self._open(name)).cast("d")
        return self.setdefault(name, SharedNumber(cells, self._worker))

    def _open(self, name: str) -> bytearray | mmap.mmap:
        if self._folder is None:
            return bytearray(self._size)
        try:
            with (self._folder / f"{shared_name(name)}.sum").open("a+b") as file:
                # Writing to a page that a full disk can't back would kill the process.
                os.posix_fallocate(file.fileno(), 0, self._size)
                return mmap.mmap(file.fileno(), self._size)
        except OSError as error:
            raise StorageError(
                f"The server can't count requests in its temporary folder: {error.strerror}."
            ) from error
