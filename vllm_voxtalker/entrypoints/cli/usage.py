"""`voxtalker usage`: a month of a `usage_folder`, summed by tenant."""

import csv
import re
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from vllm_voxtalker.client.outcome import CommandError, Status, print_table, tell
from vllm_voxtalker.text.printable import printable

_COUNTS = "requests", "failed", "characters"
_SECONDS = "made_seconds", "delivered_seconds"
_MONTH = re.compile(r"[0-9]{4}-(0[1-9]|1[0-2])")
_SERVERS_FILE = re.compile(r"([0-9]{4}-[0-9]{2})-[0-9]{2}-[0-9a-f]{16}(.*)")
_NO_TENANT = "(none)"
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"(?i)[^a-z(].*|true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]?\d.*"
)


class UsageRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    time: AwareDatetime
    tenant: str | None
    tenant_folder: str | None = None
    characters: int
    made_seconds: float
    delivered_seconds: float
    outcome: str


def run(args: Namespace) -> Status:
    month = args.month or f"{datetime.now(UTC):%Y-%m}"
    if not _MONTH.fullmatch(month):
        raise CommandError(f"--month is a year and a month, such as 2027-01, not {month!r}.")
    folder, damaged = args.folder.expanduser(), list[str]()
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for file in _files(folder, month):
        for record in _records(file, damaged):
            if f"{record.time.astimezone(UTC):%Y-%m}" == month:
                # Two customers may have had the same name, but never the same folder.
                _add(record, sums[record.tenant_folder or record.tenant or _NO_TENANT])
    header = "tenant", *_COUNTS, *_SECONDS
    rows = [
        [printable(name)]
        + [str(of[column]) for column in _COUNTS]
        + [f"{of[column] / 1000:.3f}" for column in _SECONDS]
        for name, of in sorted(sums.items())
    ]
    if args.csv:
        as_text = [("'" * bool(_NOT_TEXT.fullmatch(name)) + name, *rest) for name, *rest in rows]
        csv.writer(sys.stdout, lineterminator="\n").writerows([header, *as_text])
    else:
        print_table([tuple(map(str.upper, header)), *rows])
    if damaged:
        raise CommandError(
            f"Lines that are not usage, and are left out: {len(damaged)}, from {damaged[0]} on."
        )
    return Status.DONE


def _files(folder: Path, month: str) -> Iterator[Path]:
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if not any(path.suffix == ".jsonl" or _SERVERS_FILE.match(path.name) for path in paths):
        raise CommandError(f"{folder.absolute()} has no .jsonl file: give the usage_folder.")
    for path in paths:
        if (named := _SERVERS_FILE.search(path.name)) and named[1] != month:
            continue
        if named and (named.start() or named[2] != ".jsonl"):
            raise CommandError(
                f"{path} is a compressed or renamed file of {month}, so its usage could be missed "
                "or counted twice. Restore it under its own name, or move it if it is a copy."
            )
        if path.suffix == ".jsonl":
            yield path


def _records(file: Path, damaged: list[str]) -> Iterator[UsageRecord]:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield UsageRecord.model_validate_json(line)
            except ValidationError:
                if line.endswith("\n") or not line.startswith("{"):
                    damaged.append(f"line {number} of {file}")
                else:  # a server is writing it, or was killed as it did
                    tell(f"The last line of {file} is unfinished, and is left out.")


def _add(record: UsageRecord, sums: Counter[str]) -> None:
    """Seconds are summed as whole milliseconds, which is exact."""
    sums["requests"] += 1
    sums["failed"] += record.outcome in ("refused", "error")
    sums["characters"] += record.characters
    for name in _SECONDS:
        sums[name] += round(1000 * getattr(record, name))
