"""Reads a lexicon from JSON, from a spreadsheet's CSV, or from lines of `phrase = spelling`."""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping
from io import StringIO
from pathlib import Path

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.files import name_of, read_text
from vllm_voxtalker.text.pronunciation.lexicon import MAX_FILE_ENTRIES, Lexicon

LexiconSource = Mapping[str, str] | str | os.PathLike[str] | None

_COMMENT = re.compile(r"\s*(?:#(?:[\s#].*)?|#[^=\t]*)?")
_SEPARATORS = re.compile(r"\t+"), re.compile(" = "), re.compile("[=＝]")
# What a header calls the column of phrases, and that of spellings.
_PHRASES = (
    "word|phrase|term|text|grapheme|name|acronym|abbr(?:ev(?:iation)?)?|written|original|source"
    "|pattern|token|wort|begriff|mot|terme|palabra|término|parola|palavra|слово"
)
_SPELLINGS = (
    "(?:re)?spelling|pron(?:o?un|on)ciation|phoneme|phonetic|replacement|alias|say|said|spoken"
    "|target|speech|substitut(?:e|ion)|expansion|correction|aussprache|pronunciación|pron[uú]ncia"
    "|произношение"
)
_HEADINGS = (
    re.compile(
        rf"(?:\w+[ _])?(?:{_PHRASES})s?(?:[ _]\w+)?|from|find|input|key|old|before|原文|词语?"
        "|in|src|search|match|wrong|incorrect|bad|short|what|if|left|単語|表記|단어"
    ),
    re.compile(
        rf"(?:\w+[ _]){{0,2}}(?:{_SPELLINGS}|pronounced?|sounds?|read(?:ing)?)s?(?:[ _]\w+){{0,2}}"
        "|to|replace(?: with)?|output|value|new|after|ipa|读音|发音|拼音|読み方?|발음"
    ),
)
# These are also good spellings, so they make a header only beside a name for the phrases.
_MAY_HEAD = "out|de?st|right|correct|good|long|full|how|then|with|as"
_SURE_HEADING = re.compile(f"(?:{_PHRASES})s?")
# What programs call columns that have no names: Column1 and Column2, Field A and Field B, 0 and 1.
_NUMBERED = re.compile(r"(\D*)(?:0\t\1[1]|1\t\1[2])|(\w+[ _])a\t\2b", re.IGNORECASE)


def load_lexicon(source: LexiconSource) -> Lexicon | None:
    """From a map or a file, without the limit on a request's entries."""
    if isinstance(source, str | os.PathLike):
        return read_lexicon(Path(source).expanduser())
    return None if source is None else Lexicon(source, MAX_FILE_ENTRIES)


def read_lexicon(file: Path, encoding: str | None = None) -> Lexicon:
    try:
        text = read_text(file, encoding)
    except OSError as error:
        message = f"Can't read the lexicon {name_of(file)}: {error.strerror}."
        raise InvalidRequestError(message, "lexicon") from error
    try:
        return Lexicon(_parse(text, file.suffix.lower()), MAX_FILE_ENTRIES)
    except (ValueError, csv.Error, RecursionError) as error:
        raise InvalidRequestError(f"{name_of(file)}: {error}", "lexicon") from error


def _parse(text: str, suffix: str) -> dict[str, str]:
    if suffix == ".json" or text.lstrip().startswith("{"):
        return json.loads(text, object_pairs_hook=_gather)
    is_table = suffix in (".csv", ".tsv")
    rows = list(_rows(text) if is_table else _lines(text))
    if is_table and rows and _NUMBERED.fullmatch("\t".join(map(str.strip, rows[0][1][:2]))):
        del rows[0]
    columns = _find_columns(rows[0][1]) if rows else None
    if is_table and rows and not columns:
        _check_is_entry(*rows[0])
    pairs = []
    for line, cells in rows[1:] if columns else rows:
        if columns:
            cells = [cells[column] for column in columns if column < len(cells)]
        cells = [cell.strip() for cell in cells if cell.strip()]
        if len(cells) != 2:
            form = "a phrase and a spelling in two columns" if is_table else "phrase = spelling"
            raise ValueError(f"line {line} is not {form}.")
        pairs.append((cells[0], cells[1]))
    return _gather(pairs)


def _find_columns(row: list[str]) -> list[int] | None:
    """Where the phrases and the spellings are, if `row` is a header."""
    names = [" ".join(re.findall(r"\w+", cell.lower())) for cell in row]
    phrases, spellings = (
        [at for at, name in enumerate(names) if h.fullmatch(name)] for h in _HEADINGS
    )
    spellings += (at for at, name in enumerate(names) if re.fullmatch(_MAY_HEAD, name))
    return next(([left, right] for left in phrases for right in spellings if left != right), None)


def _check_is_entry(line: int, row: list[str]) -> None:
    """A header that was taken for an entry would change common words in every text."""
    first, second, *_ = (cell.strip().lower() for cell in (*row, ""))
    if _SURE_HEADING.fullmatch(first) or _HEADINGS[1].fullmatch(second):
        raise ValueError(
            f"line {line} may be a header or an entry. Make the first line word,spelling."
        )


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    # Excel may name its delimiter in a line of its own.
    text = re.sub(r"\Asep=.(?=\n)", "", text)
    # Spreadsheets write semicolons where the comma is the decimal mark.
    first = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
    delimiter = next((each for each in "\t;" if each in first), ",")
    rows = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in rows:
        if "".join(cells).strip():
            yield rows.line_num, cells


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not _COMMENT.fullmatch(line):
            line = re.sub(r"(?<!\s)\s+=\s+", " = ", line.strip())
            splits = (separator.split(line, 1) for separator in _SEPARATORS)
            yield number, next((cells for cells in splits if len(cells) == 2), [line])


def _gather(pairs: list[tuple[str, str]]) -> dict[str, str]:
    entries: dict[str, str] = {}
    for phrase, spelling in pairs:
        if entries.setdefault(phrase, spelling) != spelling:
            raise ValueError(f"lexicon has two spellings for {phrase!r:.80}.")
    return entries
