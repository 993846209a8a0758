"""`voxtalker tenants`. It works on files, and running servers take up what it does."""

import shutil
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from vllm_voxtalker.client.outcome import CommandError, Status, print_table, tell
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.file import TenantsFileError, parse_tenants
from vllm_voxtalker.tenants.register import Records, Register, RegisterError
from vllm_voxtalker.tenants.tenant import OPERATOR
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.voices.store import LOCK_SECONDS, VoiceStore, locked, upload_paths


class _Tenants:
    """The file beside the register, as a server that starts now would see them."""

    def __init__(self, args: Namespace) -> None:
        try:
            listing = parse_tenants(args.file.expanduser().read_bytes())
        except TenantsFileError as error:
            raise CommandError(f"{args.file} can't be used: {error}.") from None
        self.listed = {tenant.name: tenant for tenant in listing}
        self.keys = {tenant.name: keys for tenant, keys in listing.items()}
        folder = args.voices_folder or Settings.from_additional_config({}).voices_folder
        self.root: Path = folder.expanduser()
        self.register = Register(self.root)
        try:
            self.records = self.register.load()
        except RegisterError as error:
            raise CommandError(str(error)) from None
        self.in_use = {
            name: self.records.folder_of(name, keys)
            for name, keys in self.keys.items()
            if name != OPERATOR
        }
        self.set_aside = [each for each in self.records.folders if each not in self.in_use.values()]

    def label(self, folder: str) -> str:
        """A bare name must never pick one of several tenants."""
        name = self.records.folders[folder].name
        return _numbered(folder) if len(self.records.named(name)) > 1 else name

    def files(self, folder: str) -> list[Path]:
        return upload_paths(self.register.folder / folder)

    def find(self, label: str) -> str:
        for folder in self.records.folders:
            if label in (self.label(folder), _numbered(folder)):
                return folder
        if named := self.records.named(label):
            raise CommandError(
                f"Say which tenant is meant: {', '.join(map(self.label, sorted(named)))}."
            )
        raise CommandError(f"Nothing is stored of a tenant {label!r} in {self.root}.")

    def former(self, name: str) -> list[str]:
        """The folders that a name's earlier tenants left voices in."""
        named = self.records.named(name)
        return [folder for folder in self.set_aside if folder in named and self.files(folder)]


def check(args: Namespace) -> Status:
    tenants = _Tenants(args)
    keys = sum(map(len, tenants.keys.values()))
    tell(f"{args.file} is good. Tenants: {len(tenants.keys)}. Keys: {keys}.")
    for name, folder in tenants.in_use.items():
        if folder is None and (former := tenants.former(name)):
            tell(
                f"{name} has none of its earlier keys, so a server that starts now gives it none "
                f"of the voices of {', '.join(map(tenants.label, former))}. If it is the same "
                "tenant, run `voxtalker tenants restore`."
            )
    return Status.DONE


def show(args: Namespace) -> Status:
    tenants = _Tenants(args)
    rows: list[tuple[object, ...]] = [("TENANT", "STATE", "KEYS", "VOICES", "FOLDER", "ADAPTERS")]
    for name, tenant in tenants.listed.items():
        keys = len(tenants.keys[name])
        adapters = printable(",".join(sorted(tenant.adapters))) or "-"
        state = "listed" if keys else "suspended"
        if name == OPERATOR:
            rows.append((name, "operator", keys, len(upload_paths(tenants.root)), ".", "(all)"))
        elif folder := tenants.in_use[name]:
            voices = len(tenants.files(folder))
            rows.append((tenants.label(folder), state, keys, voices, f"tenants/{folder}", adapters))
        else:
            rows.append((name, "new" if keys else state, keys, 0, "-", adapters))
    for folder in tenants.set_aside:
        voices = len(tenants.files(folder))
        rows.append((tenants.label(folder), "removed", 0, voices, f"tenants/{folder}", "-"))
    print_table(rows)
    return Status.DONE


def restore(args: Namespace) -> Status:
    tenants, name = _Tenants(args), args.name
    if name not in tenants.in_use:
        raise CommandError(f"{args.file} must list {name!r}, as a tenant and not as the operator.")
    source, keys = _source(tenants, name, args.source), tenants.keys[name]
    label, files = tenants.label(source), tenants.files(source)

    def claim(records: Records) -> str:
        """A tenant with no folder yet takes the one that its name had."""
        if (own := records.folder_of(name, keys)) is None:
            own = source if source in records.named(name) else records.add(name)
            records.folders[own].state = "listed" if keys else "suspended"
            records.add_keys(own, keys)
        return own

    def merge(records: Records) -> None:
        if record := records.forget(source):
            records.folders[own].key_hashes += record.key_hashes

    if (own := tenants.register.change(claim)) != source:
        _move_voices(tenants.register.folder / source, tenants.register.folder / own)
        tenants.register.change(merge)
    tell(f"{name} now has the voices of {label}: {len(files)}.")
    return Status.DONE


def erase(args: Namespace) -> Status:
    tenants = _Tenants(args)
    if args.name == OPERATOR:
        raise CommandError(f"{OPERATOR} is the operator: use `voxtalker voices delete`.")
    folder = tenants.find(args.name)
    label, path = tenants.label(folder), tenants.register.folder / folder
    is_listed = folder not in tenants.set_aside
    if not args.yes:
        tell(
            f"{label} is {'still listed' if is_listed else 'removed'}. Its voices in {path}: "
            f"{len(tenants.files(folder))}. To erase them for good, type {label}:"
        )
        if sys.stdin.readline().strip() != label:
            raise CommandError("Nothing was erased.")
    if path.exists():
        shutil.rmtree(path.resolve())
    path.unlink(missing_ok=True)  # a link to another disk
    tenants.register.change(lambda records: records.forget(folder))
    tell(f"Erased {label}." + f" Its keys work until they leave {args.file}." * is_listed)
    return Status.DONE


def _numbered(folder: str) -> str:
    return folder if "@" in folder else f"{folder}@1"


def _source(tenants: _Tenants, name: str, label: str | None) -> str:
    if label is not None:
        if (folder := tenants.find(label)) not in tenants.set_aside:
            raise CommandError(f"{label} is still listed, and keeps its voices.")
        return folder
    match tenants.former(name):
        case [folder]:
            return folder
        case []:
            raise CommandError(f"No removed tenant named {name} has voices in {tenants.root}.")
        case several:
            raise CommandError(f"Give --from one of {', '.join(map(tenants.label, several))}.")


def _move_voices(source: Path, destination: Path) -> None:
    uploaded = destination / "uploaded"
    with locked(destination, uploaded, LOCK_SECONDS):
        files = upload_paths(source)
        if both := [file.name for file in files if (uploaded / file.name).exists()]:
            old = VoiceStore(source, 0)
            names = [v.name for v in old.list().voices if VoiceStore(destination, 0).stamp(v.name)]
            raise CommandError(
                f"Nothing was moved, as both have these voices: {', '.join(names or both)}. "
                "Delete the ones that should give way."
            )
        for file in files:
            shutil.move(file, uploaded / file.name)
    with suppress(OSError):  # whatever else is there stays
        for leftover in ("lock", "partial"):
            (source / leftover).unlink(missing_ok=True)
        (source / "uploaded").rmdir()
        source.rmdir()
