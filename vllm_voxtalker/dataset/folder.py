"""The output folder: what is in it, what is still to be said, and the manifest.

A *take* is one finished audio file with its line in a journal, which is written after the file.
Every file gets a serial number that is never used again, so a line can't describe another take.
Each batch has a journal of its own: no two machines append to one file, and a batch that Ray
runs again skips what it had finished. The driver's tables are in a temporary database, so its
memory does not grow with the rows.
"""

import json
import os
import re
import sqlite3
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import ConfigDict, TypeAdapter

from vllm_voxtalker.client.files import remove_abandoned, replacing, writing_to
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.dataset.engine import RowEngine
from vllm_voxtalker.dataset.fields import Request, digest, renamed

METADATA, FAILED, AUDIO, STATE = "metadata.jsonl", "failed.jsonl", "audio", ".voxtalker"
FOLDER_FILES = 1000

_NEXT, _TAKES, _TO_SAY = "next", "takes.jsonl", "to-say.parquet"
_AUDIO_FILE = re.compile(r"\d{9,}\.\w+")
_GROUP_ROWS = 8192
_OUTCOME = pa.schema({"line": pa.int64(), "seconds": pa.float64(), "error": pa.string()})
_WORK = pa.schema(
    dict.fromkeys(("serial", "line"), pa.int64())
    | dict.fromkeys(("id", "key", "request", "earlier"), pa.string())
)
_FACTS = "duration", "seed", "finish_reason", "words", "estimated", "verification"
# `audiofolder` takes a name that ends in file_name for a path, and makes the column `audio`.
_RESERVED = re.compile(rf"audio|(.*_)?file_names?|{'|'.join(_FACTS)}")
_COLUMNS = TypeAdapter(dict[str, Any], config=ConfigDict(ser_json_bytes="base64"))
_TABLES = """
    pragma journal_mode = off;
    create table rows (line integer primary key, id, key, request, columns, error);
    create table ids (id primary key, line, repeats) without rowid;
    create table takes (key primary key, id, file, is_current, take);
    create table files (file primary key) without rowid;
"""
_LISTED = "from rows cross join takes using (key) where error is null and is_current"
_TO_DO = "from rows left join takes using (key) where error is null and is_current is not 1"


class Totals(NamedTuple):
    rows: int
    seconds: float
    cut_short: int
    in_doubt: int


@contextmanager
def open_folder(path: Path, stamp: str) -> Iterator["DatasetFolder"]:
    """One run at a time. The system frees the lock of one that is killed."""
    if not (path / STATE / _NEXT).exists():
        for name in (METADATA, FAILED, AUDIO):
            if (path / name).exists():
                raise CommandError(
                    f"{path / name} would be overwritten, and {path / STATE} has no record of "
                    "making it. Choose another --output."
                )
    (path / STATE).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / STATE / "lock", blocking=False).acquire()
    except Timeout:
        raise CommandError(f"Another run is making the dataset in {path}.") from None
    try:
        with held, closing(sqlite3.connect("")) as tables:
            yield DatasetFolder(path, stamp, tables)
    except sqlite3.OperationalError as error:
        raise CommandError(f"The table of rows can't be kept in $TMPDIR: {error}.") from error


class DatasetFolder:
    """A row's `key` stands for its id and request, and the `stamp` for the engine and its voices.

    A take with the right key and another stamp is not listed until an engine has checked it against
    its fingerprint.
    """

    def __init__(self, path: Path, stamp: str, tables: sqlite3.Connection) -> None:
        self._path, self._state, self._stamp = path, path / STATE, stamp
        self._run = tables.execute
        tables.executescript(_TABLES)
        try:
            self._first = int((self._state / _NEXT).read_text())
        except FileNotFoundError:
            self._first = 0
            self._take_serials(0)
        except ValueError:
            raise CommandError(f"{self._state / _NEXT} is damaged: it must be a number.") from None
        for folder in (path, self._state):
            remove_abandoned(folder)
        self._read_takes([self._state / _TAKES, *self._journals()])

    def claim_id(self, id_: str, line: int) -> int:
        """Gives the line that had it first."""
        if self._run("insert or ignore into ids values (?, ?, 0)", (id_, line)).rowcount:
            return line
        return self._run("select line from ids where id = ?", (id_,)).fetchone()[0]

    def count_repeat(self, id_: str) -> int:
        self._run("update ids set repeats = repeats + 1 where id = ?", (id_,))
        return self._run("select repeats from ids where id = ?", (id_,)).fetchone()[0]

    def add(
        self, line: int, id_: str, columns: dict[str, Any], request: Request, sources: object
    ) -> None:
        """`sources` stand for the files that the request names, which may move."""
        key = digest(id_, request | {"ref_audio": None}, sources)
        carried = {
            renamed(name, columns) if _RESERVED.fullmatch(name) else name: value
            for name, value in columns.items()
            if name not in ("id", "text", "seed")
        }
        shown = _COLUMNS.dump_json({"id": id_, "text": request["input"], **carried}, fallback=str)
        row = line, id_, key, json.dumps(request), shown
        self._run("insert into rows values (?, ?, ?, ?, ?, null)", row)

    def fail(self, line: int, error: str, id_: str | None = None) -> None:
        if not self._run("update rows set error = ? where line = ?", (error, line)).rowcount:
            self._run("insert into rows (line, id, error) values (?, ?, ?)", (line, id_, error))

    def count_to_say(self) -> int:
        return self._run(f"select count(*) {_TO_DO}").fetchone()[0]

    def failures(self) -> tuple[int, int, str]:
        """How many rows have failed, and the first one's line and error."""
        return self._run(
            "select count(*), min(line), error from rows where error not null"
        ).fetchone()

    def totals(self) -> Totals:
        sums = (
            "total(json_extract(take, '$.duration'))",
            "count(nullif(json_extract(take, '$.finish_reason'), 'stop'))",
            "count(nullif(json_extract(take, '$.verification.in_doubt'), 0))",
        )
        return Totals(*self._run(f"select count(*), {', '.join(sums)} {_LISTED}").fetchone())

    def write_work(self) -> Path:
        """The rows to say, for Ray to read."""
        self._take_serials(self._first + -(-self.count_to_say() // FOLDER_FILES) * FOLDER_FILES)
        serial, path = self._first, self._state / _TO_SAY
        rows = self._run(f"select line, rows.id, key, request, take {_TO_DO}")
        with replacing(path) as file, pq.ParquetWriter(file, _WORK) as writer:
            while group := rows.fetchmany(_GROUP_ROWS):
                serials = range(serial, serial := serial + len(group))
                writer.write_table(pa.table([serials, *zip(*group, strict=True)], schema=_WORK))
        return path

    def collect(self) -> int:
        """Reads what the engines have added in this run, and gives the count."""
        return self._read_takes(each for each in self._journals() if int(each.stem) >= self._first)

    def vouch_for_the_rest(self) -> None:
        """For a run that is cut short: a fingerprint that it has seen holds for unchecked takes."""
        fingerprint = "json_extract(take, '$.fingerprint')"
        seen = f"select {fingerprint} from takes where is_current"
        self._run(f"update takes set is_current = 1 where {fingerprint} in ({seen})")

    def write_manifest(self) -> None:
        with replacing(self._path / METADATA) as file:
            for columns, line in self._run(f"select columns, take {_LISTED} order by line"):
                take = orjson.loads(line)
                facts = orjson.dumps({name: take[name] for name in _FACTS if name in take})
                name = orjson.dumps(take["file_name"])
                file.write(b'{"file_name":%s,%s,%s\n' % (name, columns[1:-1], facts[1:]))
        with replacing(self._path / FAILED) as file:
            for id_, error, line in self._run(
                "select id, error, line from rows where error not null"
            ):
                file.write(orjson.dumps({"id": id_, "error": error, "line": line}) + b"\n")

    def tidy(self) -> int:
        """Deletes the takes that a row's new one has replaced, and files that were never finished.

        Gives the count of takes that no row has now. They stay, as the input may be a wrong one.
        """
        self._run(
            f"delete from takes where id in (select rows.id {_LISTED}) "
            f"and key not in (select key {_LISTED})"
        )
        with replacing(self._state / _TAKES) as file:
            file.writelines(f"{take}\n".encode() for (take,) in self._run("select take from takes"))
        for path in (*self._journals(), self._state / _TO_SAY):
            path.unlink(missing_ok=True)
        unused = self._run("select file from files where file not in (select file from takes)")
        for (name,) in unused:
            (self._path / name).unlink(missing_ok=True)
        for folder in self._folders():
            remove_abandoned(folder)
            with suppress(OSError):  # unless it is empty
                folder.rmdir()
        spare = f"select count(*) from takes where key not in (select key {_LISTED})"
        return self._run(spare).fetchone()[0]

    def _take_serials(self, end: int) -> None:
        with replacing(self._state / _NEXT) as file:
            file.write(b"%d\n" % end)

    def _journals(self) -> list[Path]:
        return sorted(self._state.glob("[0-9]*.jsonl"))

    def _folders(self) -> Iterator[Path]:
        return self._path.glob(f"{AUDIO}/[0-9]*/[0-9][0-9][0-9]/")

    def _read_takes(self, journals: Iterable[Path]) -> int:
        """A take counts only while its file is there."""
        for folder in self._folders():
            place = folder.relative_to(self._path)
            for name in filter(_AUDIO_FILE.fullmatch, os.listdir(folder)):  # noqa: PTH208
                self._run("insert or ignore into files values (?)", (f"{place}/{name}",))
        count = 0
        for journal in journals:
            for line, take in _takes_in(journal):
                is_current = take["stamp"] == self._stamp
                count += self._run(
                    "replace into takes select ?, ?, file, ?, ? from files where file = ?",
                    (take["key"], take["id"], is_current, line.decode(), take["file_name"]),
                ).rowcount
        return count


def _takes_in(journal: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """A full disk or a crash can leave half a line."""
    with suppress(FileNotFoundError), journal.open("rb") as lines:
        for line in lines:
            with suppress(orjson.JSONDecodeError):
                yield line.strip(), orjson.loads(line)


class WritingStep:
    """In a Ray actor: says a batch of `write_work`'s rows, and keeps each as soon as it is said."""

    engine_class: Any = RowEngine

    def __init__(self, args: Namespace, path: Path, stamp: str) -> None:
        self._path, self._stamp = path, stamp
        self._engine = self.engine_class(args)

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._engine.close()

    def __call__(self, batch: pa.Table) -> pa.Table:
        if not (self._path / STATE / _TO_SAY).exists():
            raise CommandError(f"A node can't see {self._path}. Every node must share that folder.")
        rows = {row["serial"]: row for row in batch.to_pylist()}
        journal = self._path / STATE / f"{min(rows):012}.jsonl"
        kept = {take["key"]: take for _, take in _takes_in(journal)}
        requests, errors = {}, {}
        with writing_to(journal), journal.open("ab") as lines:

            def keep(row: dict[str, Any], facts: dict[str, Any]) -> None:
                take = facts | {"key": row["key"], "id": row["id"], "stamp": self._stamp}
                lines.write(b"\n" + orjson.dumps(kept.setdefault(row["key"], take)))
                lines.flush()

            for serial, row in rows.items():
                if row["key"] in kept:
                    continue
                request, earlier = json.loads(row["request"]), json.loads(row["earlier"] or "{}")
                if earlier and earlier["fingerprint"] == self._engine.fingerprint(request):
                    keep(row, earlier)
                else:
                    requests[serial] = request
            for serial, (audio, facts) in self._engine.say(requests):
                if audio is None:
                    errors[serial] = facts["error"]
                else:
                    name = self._write(serial, requests[serial]["response_format"], audio)
                    keep(rows[serial], facts | {"file_name": name})
        outcomes = [
            {
                "line": row["line"],
                "seconds": kept.get(row["key"], {}).get("duration", 0),
                "error": errors.get(serial),
            }
            for serial, row in rows.items()
        ]
        return pa.Table.from_pylist(outcomes, _OUTCOME)

    def _write(self, serial: int, extension: str, audio: bytes) -> str:
        """No id is in a name: `audiofolder` would take one like test-1 for a split."""
        top, inner = divmod(serial // FOLDER_FILES, FOLDER_FILES)
        name = f"{AUDIO}/{top:03}/{inner:03}/{serial:09}.{extension}"
        path = self._path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(audio)
        return name
