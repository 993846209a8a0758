"""The keys that a server takes: those of --api-key, and those of a file that may change."""

import asyncio
import errno
import hashlib
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hmac import compare_digest
from pathlib import Path
from typing import NamedTuple

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.metrics import tenant_series
from vllm_voxtalker.tenants.file import Listing, TenantsFileError, parse_tenants, still_listed
from vllm_voxtalker.tenants.identities import Identities, Identity
from vllm_voxtalker.tenants.register import RegisterError
from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant
from vllm_voxtalker.threads import Threads

logger = logging.getLogger("vllm.voxtalker")

POLL_SECONDS = 0.5
# A change counts once it has stood this long, so that half of a write is not taken for the file.
_SETTLE_SECONDS = 0.1
_INDEX_BYTES = 16
# An edit can cause these. Others, such as too many open files, say nothing of any key.
_EDITED_AWAY = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES, errno.EPERM)
_READER = Threads("reading tenants_file", 1)
_REGISTRAR = Threads("with the register of tenants", 1)


class _Unread(NamedTuple):
    errno: int | None
    reason: str


class Keys:
    """Each API worker has its own, and follows the file by itself.

    A key works while the file lists it, and once the register has said whose it is. So taking one
    away never waits for the voices folder.
    """

    def __init__(
        self, operator_keys: Sequence[str], file: Path | None, voices_folder: Path
    ) -> None:
        self._operator_keys = operator_keys
        self._file = file
        self.has_tenants = file is not None
        self.are_needed = self.has_tenants or bool(operator_keys)
        self._seen = b"{}" if file is None else _read(file)
        try:
            self._listing = self._last_good = self._parse(self._seen)
        except TenantsFileError as error:
            raise ValueError(f"The tenants_file {file} can't be used: {error}.") from None
        self._identities = Identities(voices_folder)
        self._unsettled: deque[Listing] = deque()
        self._settled = self._listing, self._identities.settle(self._listing) if file else {}
        self._register_problem = ""
        self._publish()
        if file:
            tenant_series().file_is_bad.set(0)
            self._announce(self._listing)

    def owner_of(self, key: str) -> Tenant | None:
        """Only digests are looked up and compared, so the time says nothing about any key."""
        digest = _digest(key)
        known, tenant = self._owners.get(digest[:_INDEX_BYTES], (bytes(len(digest)), None))
        return tenant if compare_digest(digest, known) else None

    def of(self, name: str) -> Sequence[str]:
        """A tenant's keys that work now."""
        return self._by_tenant.get(name, ())

    async def follow(self) -> None:
        settling: asyncio.Task[None] | None = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.reload()
            if settling is None or settling.done():
                settling = asyncio.create_task(self.settle())

    async def reload(self) -> None:
        """Goes by content: a swapped link or a restored copy may keep the file's time."""
        if (content := await self._read()) == self._seen:
            return
        await asyncio.sleep(_SETTLE_SECONDS)
        if await self._read() != content:
            return
        with suppress(OverloadedError):
            self._listing = await self._listing_in(content)
            self._seen = content
            self._unsettled.append(self._listing)
            self._publish()

    async def settle(self) -> None:
        """Takes each version of the file to the register, and takes up what others did there."""
        is_news = bool(self._unsettled)
        listing = self._unsettled[0] if is_news else self._settled[0]
        try:
            identities = await _REGISTRAR.run(self._identities.settle, listing)
        except (RegisterError, OverloadedError) as error:
            if str(error) != self._register_problem:
                logger.error("No new key works for now. %s", error)
            self._register_problem = str(error)
            return
        self._register_problem = ""
        if is_news or identities != self._settled[1]:
            self._settled = listing, identities
            self._publish()
        if is_news and self._unsettled.popleft() is self._last_good:
            self._announce(listing)

    async def _read(self) -> bytes | _Unread:
        try:
            return await _READER.run(_read, self._file)
        except OverloadedError:
            return _Unread(errno.ETIMEDOUT, "its file system hangs")

    async def _listing_in(self, content: bytes | _Unread) -> Listing:
        try:
            self._last_good = await _READER.run(self._parse, content)
        except TenantsFileError as error:
            if isinstance(content, bytes):
                listing = await _READER.run(still_listed, content, self._last_good)
            else:
                listing = {} if content.errno in _EDITED_AWAY else dict(self._listing)
            tenant_series().file_is_bad.set(1)
            logger.error(
                "The tenants_file %s can't be used: %s. Until it is mended, %d of its last %d "
                "keys work, and no new one.",
                *(self._file, error),
                *(sum(map(len, each.values())) for each in (listing, self._last_good)),
            )
            return listing
        tenant_series().file_is_bad.set(0)
        return self._last_good

    def _parse(self, content: bytes | _Unread) -> Listing:
        if isinstance(content, _Unread):
            raise TenantsFileError(content.reason)
        listing = parse_tenants(content)
        for tenant, keys in listing.items():
            # Taken out of the file, such a key would become the operator's.
            if tenant.name != OPERATOR and not keys.isdisjoint(self._operator_keys):
                raise TenantsFileError(f"{tenant.name} has a key that --api-key has too")
        return listing

    def _publish(self) -> None:
        settled, identities = self._settled
        settled_keys = {tenant.name: keys for tenant, keys in settled.items()}
        owners = dict.fromkeys(self._operator_keys, Tenant(OPERATOR))
        for tenant, keys in self._listing.items():
            if tenant.name == OPERATOR:
                owners |= dict.fromkeys([*self._operator_keys, *keys], tenant)
            elif identity := identities.get(tenant.name):
                owners |= dict.fromkeys(keys & settled_keys[tenant.name], _as(tenant, identity))
        digests = {_digest(key): tenant for key, tenant in owners.items()}
        self._owners = {key[:_INDEX_BYTES]: (key, tenant) for key, tenant in digests.items()}
        self._by_tenant: dict[str, list[str]] = {}
        for key, tenant in owners.items():
            self._by_tenant.setdefault(tenant.name, []).append(key)

    def _announce(self, listing: Listing) -> None:
        logger.info("%d tenants have keys in %s.", sum(map(bool, listing.values())), self._file)


def _as(tenant: Tenant, identity: Identity) -> Tenant:
    return replace(tenant, id=identity.id, folder=identity.folder)


def _read(file: Path) -> bytes | _Unread:
    try:
        return file.read_bytes()
    except OSError as error:
        return _Unread(error.errno, str(error.strerror).lower())


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
