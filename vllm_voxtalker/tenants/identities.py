"""Tells, edit by edit, whether a name in the tenants file still means the same tenant."""

import logging
import time
from pathlib import Path
from typing import NamedTuple

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.tenants.file import Listing
from vllm_voxtalker.tenants.register import Records, Register
from vllm_voxtalker.tenants.tenant import OPERATOR

logger = logging.getLogger("vllm.voxtalker")

_RETRY_SECONDS = 5.0


class Identity(NamedTuple):
    id: str
    folder: str


class Identities:
    """Each API worker has its own, and they agree through the register."""

    def __init__(self, voices_folder: Path) -> None:
        self._register = Register(voices_folder)
        self._listing: Listing | None = None
        self._known: dict[str, Identity] = {}  # the names of `_listing`
        self._failed_at: float | None = None  # while the register can't be written

    def settle(self, listing: Listing) -> dict[str, Identity]:
        """Each name's identity. Every version of the file must pass through here, in order."""
        # A worker says who is listed only when that is news to it. Or else two replicas whose
        # files differ would overwrite each other for ever.
        is_due = self._failed_at is not None and time.monotonic() > self._failed_at + _RETRY_SECONDS
        is_news = listing != self._listing or is_due
        if not is_news and not self._register.has_changed():
            return self._known
        known: dict[str, Identity] = {}
        earlier: dict[str, str] = {}  # each folder's name

        def edit(records: Records) -> None:
            nonlocal known, earlier
            earlier = {folder: record.name for folder, record in records.folders.items()}
            known = self._identify(records, listing)
            if is_news:
                _note_states(records, listing, known)

        try:
            self._register.change(edit)
            self._failed_at = None
        except (OSError, OverloadedError) as error:
            if self._failed_at is None:
                logger.warning(
                    "%s can't be written, so changes of keys are remembered only until a restart: "
                    "%s",
                    self._register.path,
                    error,
                )
            self._failed_at = time.monotonic()
        for name, (_, folder) in known.items():
            if folder not in earlier and name in earlier.values():
                logger.warning(
                    "%s has none of that name's earlier keys, so it starts with no voices. If it "
                    "is the same tenant, run `voxtalker tenants restore`.",
                    name,
                )
        self._announce_rotations(listing, known)
        self._listing, self._known = listing, known
        return known

    def _announce_rotations(self, listing: Listing, known: dict[str, Identity]) -> None:
        """In the file, a name that passes on in one edit looks just the same."""
        before = {tenant.name: keys for tenant, keys in (self._listing or {}).items()}
        for tenant, keys in listing.items():
            is_same = (name := tenant.name) in known and known[name] == self._known.get(name)
            if is_same and keys and keys.isdisjoint(before[name]):
                logger.warning(
                    "%s has all new keys, and keeps its voices. If the name has passed to another "
                    "customer, remove it now, and then add it with keys that it has never had.",
                    name,
                )

    def _identify(self, records: Records, listing: Listing) -> dict[str, Identity]:
        known = {}
        for tenant, keys in listing.items():
            if (name := tenant.name) == OPERATOR:
                continue
            folder = records.folder_of(name, keys) or self._stayed(records, name)
            if folder is None and keys:
                folder = records.add(name)
            if folder is not None:
                records.add_keys(folder, keys)
                known[name] = Identity(records.folders[folder].id, folder)
        return known

    def _stayed(self, records: Records, name: str) -> str | None:
        """A name that no worker saw leave the file has only changed its keys."""
        if (known := self._known.get(name)) and (record := records.folders.get(known.folder)):
            return known.folder if record.id == known.id and record.state != "removed" else None
        return None


def _note_states(records: Records, listing: Listing, known: dict[str, Identity]) -> None:
    in_use = {known[t.name].folder: keys for t, keys in listing.items() if t.name in known}
    for folder, record in list(records.folders.items()):
        if folder in in_use:
            record.state = "listed" if in_use[folder] else "suspended"
        else:
            records.set_aside(folder)
