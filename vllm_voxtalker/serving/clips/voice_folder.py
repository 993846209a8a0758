"""`voices_folder` as a server uses it: one store for each tenant, and never on the event loop."""

import asyncio
import errno
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_voxtalker.errors import InvalidRequestError, NotFoundError, QuotaError, StorageError
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.tenant import OPERATOR
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.access import close_to_others
from vllm_voxtalker.voices.file import Voice, VoiceFileError, VoiceInfo
from vllm_voxtalker.voices.store import LOCK_SECONDS, VoiceLimitError, VoiceStore, locked_out

logger = logging.getLogger("vllm.voxtalker")

_LISTERS = Threads("listing voices", 2)
_READERS = Threads("reading stored clips", 2)
_WRITERS = Threads("storing voices", 8)


class VoiceFolder:
    """Its methods see only the uploads of the caller's tenant."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.voices_folder.expanduser().absolute()
        self._max_voices = settings.max_voices
        # It holds the built-in voices, and the uploads of the operator or of a server's only user.
        self.root = VoiceStore(self._path, self._max_voices)
        # A tenant's uploads wait here, so that a lock that is never freed takes only one thread.
        self._turns: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    def check(self) -> None:
        """At start. A folder that is read-only or full may be meant so, or be mended later."""
        try:
            self.root.check_writable()
        except NotADirectoryError:
            raise ValueError(
                f"The voices_folder {self._path} can't be used: a part of its path is not a folder."
            ) from None
        except OSError as error:
            logger.warning(
                "No voice can be stored in the voices_folder %s: %s.", self._path, error.strerror
            )
        for problem in close_to_others(self._path):
            logger.warning("%s", problem)
        for folder in (self._path, *self._path.glob("tenants/*")):
            _listed(VoiceStore(folder, self._max_voices))  # for its warnings

    def store(self, caller: Caller) -> VoiceStore:
        if (tenant := caller.tenant) is None:
            return self.root
        folder = self._path if tenant.name == OPERATOR else self._path / "tenants" / tenant.folder
        limit = self._max_voices if tenant.max_voices is None else tenant.max_voices
        return VoiceStore(folder, limit)

    async def uploads(self, caller: Caller) -> list[VoiceInfo]:
        return await _LISTERS.run(_listed, self.store(caller))

    async def load(self, caller: Caller, name: str) -> Voice:
        with folder_errors():
            if (voice := await _READERS.run(self.store(caller).load, name)) is None:
                raise _not_found(name)
        return voice

    async def check_storable(self, caller: Caller, name: str, overwrite: bool) -> None:
        """Spares the work of making a voice, and the bill for it. Only `save` can be sure."""
        with folder_errors(), _limit_errors(caller):
            await _READERS.run(self.store(caller).check_storable, name, overwrite)

    async def save(self, caller: Caller, voice: Voice, overwrite: bool = True) -> VoiceInfo:
        with folder_errors(), _limit_errors(caller):
            async with asyncio.timeout(LOCK_SECONDS), self._turns[caller.tenant_id]:
                return (await _WRITERS.run(self.store(caller).save, voice, overwrite)).info

    async def delete(self, caller: Caller, name: str) -> None:
        with folder_errors():
            if not await _WRITERS.run(self.store(caller).delete, name):
                raise _not_found(name)


@contextmanager
def folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, TimeoutError) and error.errno is None:  # ours, not the file system's
            raise locked_out(LOCK_SECONDS) from None
        kind = StorageError if error.errno in (errno.ENOSPC, errno.EDQUOT) else VoiceFileError
        raise kind(f"The server can't use its voices_folder: {error.strerror}.") from error


@contextmanager
def _limit_errors(caller: Caller) -> Iterator[None]:
    try:
        yield
    except VoiceLimitError as error:
        raise (QuotaError if caller.tenant else InvalidRequestError)(str(error), "name") from None


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"There is no uploaded voice named {name!r}.", "name")


def _listed(store: VoiceStore) -> list[VoiceInfo]:
    listing = store.list()
    for problem in listing.problems:
        logger.warning("In %s: %s", store.folder, printable(problem))
    return listing.voices
