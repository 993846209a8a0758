"""Reads the rows of JSONL, CSV, TSV and Parquet files, one at a time."""

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from charset_normalizer.utils import identify_sig_or_bom
from pydantic import TypeAdapter, ValidationError

from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.dataset.fields import by_column, column_name
from vllm_voxtalker.errors import InvalidRequestError

_OBJECT = TypeAdapter(dict[str, Any])
_MARK = "\ufeff"
# Spreadsheets write semicolons where the comma is the decimal mark.
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_LINES = 50  # a title and notes may come first
_PARQUET_ROWS = 1024


class Row(NamedTuple):
    line: int  # where it begins; in Parquet, its number from 1
    columns: dict[str, Any]
    error: str | None = None


def read_rows(file: Path, encoding: str | None = None) -> Iterator[Row]:
    """A row that can't be read has an error. If it is unclear where rows end, this raises."""
    match file.suffix.lower():
        case ".jsonl" | ".ndjson" | ".json":
            return _json_rows(file, encoding)
        case ".csv" | ".tsv" | ".tab" | ".txt":  # Excel's "Unicode Text" is a TSV
            return _table_rows(file, encoding)
        case ".parquet" | ".pq":
            return _parquet_rows(file)
    raise CommandError(f"{file} must be a .jsonl, .csv, .tsv or .parquet file. Save it as one.")


@contextmanager
def _open(file: Path, encoding: str | None) -> Iterator[IO[str]]:
    """A byte-order mark wins over `encoding`."""
    with file.open("rb") as raw:
        marked, _ = identify_sig_or_bom(raw.read(4))
    name = "utf-8-sig" if marked == "utf_8" else marked or encoding or "utf-8"
    try:
        with file.open(encoding=name) as text:
            yield text
    except UnicodeError:
        raise CommandError(
            f"{file} is not text in {name}. "
            "Name its encoding with --encoding, such as cp1252, gb18030 or shift_jis."
        ) from None


def _row(line: int, cells: dict[str, Any]) -> Row:
    try:
        return Row(line, by_column(cells))
    except InvalidRequestError as error:
        return Row(line, {}, str(error))


def _json_rows(file: Path, encoding: str | None) -> Iterator[Row]:
    has_text = False
    with _open(file, encoding) as lines:
        for number, line in enumerate(lines, 1):
            if not (line := line.lstrip(_MARK).strip()):
                continue
            if not has_text and line in ("[", "{", "[{"):  # one value over many lines
                break
            try:
                row = _row(number, _OBJECT.validate_json(line))
            except ValidationError as error:
                reason = error.errors()[0]["msg"].replace("line 1 ", "")
                row = Row(number, {}, f"The line is not a JSON object. {reason}.")
            has_text |= "text" in row.columns and not isinstance(row.columns["text"], dict)
            yield row
    if not has_text:
        raise CommandError(
            f'{file} must have one object like {{"text": "Hello."}} on each line. '
            'pandas writes such lines with to_json(orient="records", lines=True).'
        )


def _table_rows(file: Path, encoding: str | None) -> Iterator[Row]:
    csv.field_size_limit(sys.maxsize)
    skipped, delimiter, names = _find_header(file, encoding)
    is_plain = delimiter == "\t" and _has_bare_quotes(file, encoding, skipped)
    with _open(file, encoding) as lines:
        reader = _reader(islice(lines, skipped, None), delimiter, is_plain)
        while True:
            line = skipped + reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                fix = "Put the cell in quotes, and double each quote inside it."
                if skipped + reader.line_num > line:
                    message = f"{file}, line {line}: A quote is not closed. {fix}"
                    raise CommandError(message) from None
                yield Row(line, {}, f"A cell has a stray quote. {fix}")
                continue
            # Files that were joined repeat their header.
            is_header = (
                len(names) > 1 and "text" in map(str.lower, cells) and _names(cells) == names
            )
            if "".join(cells).strip() and not is_header:
                yield _table_row(line, names, cells)


def _table_row(line: int, names: list[str], cells: list[str]) -> Row:
    columns = dict.fromkeys(filter(None, names), "")
    for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        if name or cell:  # pandas' index has no heading
            columns[name or f"column_{number}"] = cell
    if "".join(cells[len(names) :]).strip():
        error = f"The row has {len(cells)} cells, and the header {len(names)}."
        return Row(line, columns, f"{error} Put a text that has the separator in quotes.")
    return Row(line, columns)


def _reader(lines: Any, delimiter: str, is_plain: bool = False) -> Any:
    quoting: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )


def _names(headings: list[str]) -> list[str]:
    names = [column_name(heading.lstrip(_MARK).strip()) for heading in headings]
    while names and not names[-1]:
        names.pop()
    return names


def _find_header(file: Path, encoding: str | None) -> tuple[int, str, list[str]]:
    """How many lines come before the rows, the delimiter, and the columns' names."""
    with _open(file, encoding) as lines:
        for number, line in enumerate(islice(lines, _HEADER_LINES), 1):
            readings = {
                delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                for delimiter in (_NO_DELIMITER, *_DELIMITERS)
            }
            for delimiter, headings in readings.items():
                if "text" in (names := _names(headings)):
                    _check_names(file, names)
                    return number, delimiter, names
    raise CommandError(
        f"{file} has no header with a column named text. Add one, or name its --encoding."
    )


def _has_bare_quotes(file: Path, encoding: str | None, skipped: int) -> bool:
    """Spreadsheets quote a TSV's cells as a CSV's. Scripts write quotes as part of the text."""
    with _open(file, encoding) as lines:
        rows = _reader(islice(lines, skipped, None), "\t")
        try:
            return any("\t" in cell and "\n" in cell for cells in rows for cell in cells)
        except csv.Error:
            return True


def _check_names(file: Path, names: list[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise CommandError(f"{file} has two columns named {twice[0]}. Rename one.")
    if "text" not in names:
        raise CommandError(f"{file} has no column named text, only {', '.join(names)}.")


def _parquet_rows(file: Path) -> Iterator[Row]:
    try:
        with file.open("rb") as data, pq.ParquetFile(data, pre_buffer=False) as table:
            schema, number = table.schema_arrow, 0
            _check_names(file, list(map(column_name, schema.names)))
            # For an index that counts, pandas keeps only its start and step.
            indexes = (schema.pandas_metadata or {}).get("index_columns", ())
            ranges = [each for each in indexes if isinstance(each, dict) and each["name"]]
            for batch in table.iter_batches(_PARQUET_ROWS):
                for cells in batch.to_pylist(maps_as_pydicts="lossy"):
                    counted = {r["name"]: r["start"] + number * r["step"] for r in ranges}
                    yield _row(number := number + 1, counted | cells)
    except pa.ArrowException as error:
        raise CommandError(f"{file} can't be read as Parquet: {error}") from None
