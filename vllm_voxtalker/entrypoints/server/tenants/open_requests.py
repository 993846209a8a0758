"""How many requests each tenant has open, in all of a server's API workers together."""

import asyncio
import mmap
import os
from pathlib import Path

from vllm_voxtalker.caller import Tenant
from vllm_voxtalker.errors import LimitError, StorageError

# A client may start its next request before the server has seen the end of its last one. The wait
# also slows a client that ignores Retry-After.
_GRACE_SECONDS = 0.1
_CELL_BYTES = 8


class OpenRequests:
    """A tenant has one cell for each worker. A worker writes only its own, and reads them all.

    It adds before it sums, so two workers that race for a last place may both wait, but can't
    both take it.
    """

    def __init__(self, worker: int, workers: int, shared_folder: Path | None) -> None:
        self._worker = worker
        self._size = workers * _CELL_BYTES
        self._folder = shared_folder
        self._cells: dict[str, memoryview] = {}

    async def enter(self, tenant: Tenant) -> None:
        if not self.try_enter(tenant):
            await asyncio.sleep(_GRACE_SECONDS)
            if not self.try_enter(tenant):
                raise LimitError(
                    f"The limit of {tenant.max_open_requests} open requests is reached. "
                    "Try again when one has ended."
                )

    def leave(self, tenant: Tenant) -> None:
        self._cells[tenant.unique_name][self._worker] -= 1

    def try_enter(self, tenant: Tenant) -> bool:
        """A tenant with no limit is counted too, as it may get one at any time."""
        if (cells := self._cells.get(name := tenant.unique_name)) is None:
            cells = self._cells[name] = self._open(name)
        cells[self._worker] += 1
        if (limit := tenant.max_open_requests) is None or sum(cells) <= limit:
            return True
        cells[self._worker] -= 1
        return False

    def _open(self, name: str) -> memoryview:
        if self._folder is None:
            return memoryview(bytearray(self._size)).cast("q")
        try:
            with (self._folder / f"voxtalker-{os.getppid()}-{name}.open").open("a+b") as file:
                # Writing to a page that a full disk can't back would kill the process.
                os.posix_fallocate(file.fileno(), 0, self._size)
                cells = memoryview(mmap.mmap(file.fileno(), self._size)).cast("q")
        except OSError as error:
            raise StorageError(
                f"The server can't count requests in its temporary folder: {error.strerror}."
            ) from error
        cells[self._worker] = 0
        return cells
