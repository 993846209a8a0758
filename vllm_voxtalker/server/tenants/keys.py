"""The keys that a server takes: those of --api-key, and those of a file that may change."""

import asyncio
import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hmac import compare_digest
from pathlib import Path

from vllm_voxtalker.caller import OPERATOR, Tenant
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.server.tenants.file import TenantsFileError, parse_tenants
from vllm_voxtalker.threads import Threads

logger = logging.getLogger("vllm.voxtalker")

POLL_SECONDS = 0.5
# A change counts once it has stood this long, so that half of a write is not taken for the file.
_SETTLE_SECONDS = 0.1
_INDEX_BYTES = 16
_READER = Threads("reading tenants_file", 1)


class Keys:
    """Each API worker has its own, and follows the file by itself."""

    def __init__(self, operator_keys: Sequence[str], file: Path | None) -> None:
        self._operator_keys = operator_keys
        self._file = file
        self.has_tenants = file is not None
        self.are_needed = self.has_tenants or bool(operator_keys)
        self._seen = b"{}" if file is None else _read(file)
        try:
            self._take(_parse(self._seen))
        except TenantsFileError as error:
            raise ValueError(f"The tenants_file {file} can't be used: {error}.") from None

    def owner_of(self, key: str) -> Tenant | None:
        """Only digests are looked up and compared, so the time says nothing about any key."""
        digest = _digest(key)
        known, tenant = self._owners.get(digest[:_INDEX_BYTES], (bytes(len(digest)), None))
        return tenant if compare_digest(digest, known) else None

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(OverloadedError):  # its file system hangs
                await self.reload()

    async def reload(self) -> None:
        """Goes by content: a swapped link or a restored copy may keep the file's time."""
        if (content := await _READER.run(_read, self._file)) == self._seen:
            return
        await asyncio.sleep(_SETTLE_SECONDS)
        if await _READER.run(_read, self._file) != content:
            return
        try:
            self._take(await _READER.run(_parse, content))
        except TenantsFileError as error:
            logger.error(
                "The tenants_file %s can't be used: %s. The last good one stays.", self._file, error
            )
        self._seen = content

    def _take(self, tenants: Mapping[str, Tenant]) -> None:
        """A key that is both in the file and in --api-key is the file's tenant's."""
        by_name = {tenant.name: tenant for tenant in tenants.values()}
        operator = by_name.get(OPERATOR, Tenant(OPERATOR))
        owners = {**dict.fromkeys(self._operator_keys, operator), **tenants}
        digests = {_digest(key): tenant for key, tenant in owners.items()}
        self._owners = {key[:_INDEX_BYTES]: (key, tenant) for key, tenant in digests.items()}
        self.tenant_names = {tenant.name for tenant in owners.values()}
        if self.has_tenants:
            logger.info("%d tenants have keys in %s.", len(by_name), self._file)


def _read(file: Path) -> bytes | str:
    """The file's content, or why there is none."""
    try:
        return file.read_bytes()
    except OSError as error:
        return str(error.strerror).lower()


def _parse(content: bytes | str) -> dict[str, Tenant]:
    if isinstance(content, str):
        raise TenantsFileError(content)
    return parse_tenants(content)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
