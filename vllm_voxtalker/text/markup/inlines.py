"""Reading the marks within a line: emphasis, links, images, code, entities and footnotes."""

import re

import regex

from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.markup.commonmark import (
    MAX_MARK_LENGTH,
    Mark,
    find_extent,
    find_marks,
    read_delimiters,
)
from vllm_voxtalker.text.markup.cursor import Cursor, UndecidedError
from vllm_voxtalker.text.prose import Prose

EMOJI = regex.compile(
    r"[[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3✓✗♩-♬]"
    r"--[©®™‼⁉↔-↙〰]]",
    regex.V1,
)
UNFINISHED_BRACKETS = re.compile(
    r"!|!?\[[^\]\n]*(?:\](?:\([^\s)]*|: *[^\s]{0,8})?)?|【[\d:]*(?:†[^】\n]*)?"
)
_UNFINISHED_RUN = re.compile(r"\*+|_+|~+")
_FOOTNOTE = re.compile(
    r"\[\^[^\]\s]+\]|\[(?:[1-9]\d{0,2}|citation needed|note \d+)\](?!\()|【[\d:]+†[^】\n]*】"
)
_CITATIONS = re.compile(r"\[\d{1,3}(?:[,–-] ?\d{1,3})+\](?!\()")
_INDEXED = re.compile(r"(?:(?<![\w'’])[A-Za-z]|\w_[^\W_]+|\b(?:arr|array|argv|args))(?:\[\w+\])*\Z")
_LINE_START = re.compile(r"\n[ >]*\Z")
_DEFINITION = re.compile(r"\[[^\]^][^\]]*\]: *<?(?:https?://|www\.|mailto:|[#/]\w|\.\.?/)")
_ALERT = re.compile(r"\[!(NOTE|TIP|IMPORTANT|WARNING|CAUTION)\]")
_TASK = re.compile(r"\[[ xX]\](?= )")
_BULLET = re.compile(r"\n[ \t>]*[-+*] +\Z")
_LONG_LINK = re.compile(r"!?\[([^\[\]\n]*)\]\((?:https?://|data:)[^\s)]*\Z")
_END_OF_ADDRESS = re.compile(r"\)|(?=\s)")
_END_OF_LINE = re.compile(r"(?=\n)")


class Inlines:
    def __init__(self, cursor: Cursor, prose: Prose) -> None:
        self._cursor, self._prose = cursor, prose
        # These count from the start of the whole text.
        self._marks: dict[int, Mark] = {}
        self._known = 0
        self._long_address_at = self._long_emphasis_at = -1
        self._unpaired = ""

    def read(self) -> None:
        """Read the character at the cursor, with all that belongs to it if it is a mark."""
        cursor = self._cursor
        character, place = cursor.text[cursor.at], cursor.passed + cursor.at
        if place == self._long_address_at:
            return cursor.skip_past(_END_OF_ADDRESS)
        if character in "[!【" and self._read_brackets(place):
            return None
        if place >= self._known and place not in self._marks and self._may_open(character):
            self._parse(place)
        if mark := self._marks.pop(place, None):
            self._apply(mark.end - place, mark.text)
        elif character in "*_~":
            self._read_unpaired(place)
        else:
            self._prose.write(cursor.take(1))
        return None

    def _may_open(self, character: str) -> bool:
        return character not in "]>!【" or self._cursor.ahead(limit=2) == "!["

    def _parse(self, place: int) -> None:
        cursor = self._cursor
        text = cursor.behind(1) + cursor.ahead()
        extent = find_extent(text, cursor.is_whole or len(text) > MAX_MARK_LENGTH)
        if extent is None:
            raise UndecidedError
        start = place - 1
        self._known = start + extent.known
        self._marks = {at: mark for at, mark in self._marks.items() if at > place}
        if extent.is_cut_short:
            self._long_emphasis_at = place
        if extent.has_marks:
            for at, mark in find_marks(text[: extent.end]).items():
                self._marks[start + at] = Mark(start + mark.end, mark.text)

    def _apply(self, length: int, text: str | None) -> None:
        written = self._cursor.take(length)
        if text is None or EMOJI.fullmatch(text):
            self._prose.leave_gap()
        elif len(text) > 1 and (start := written.text.replace("\n", " ").find(text)) >= 0:
            self._prose.write(written[start : start + len(text)])
        elif text:
            self._prose.write(
                written.replacing(0, length, " " * text.isspace() or clean_text(text))
            )

    def _read_unpaired(self, place: int) -> None:
        """Drop the marks of emphasis that is long, or that starts or ends in another text."""
        cursor = self._cursor
        ahead = cursor.ahead(_UNFINISHED_RUN)
        can_open, can_close, length = read_delimiters(cursor.behind(1) + ahead)
        run = ahead[:length]
        is_double = run in ("**", "~~")
        if run == self._unpaired and (can_close or is_double):
            self._unpaired = ""
        elif can_open and not can_close and (is_double or place == self._long_emphasis_at):
            self._unpaired = run
        elif can_open or not can_close or not is_double:
            paired = (at for at in range(1, length) if place + at in self._marks)
            return self._prose.write(cursor.take(next(paired, length)))
        cursor.at += length
        return None

    def _read_brackets(self, place: int) -> bool:
        """Read brackets that CommonMark doesn't know, or could tell only much later."""
        cursor = self._cursor
        ahead, behind = cursor.ahead(UNFINISHED_BRACKETS), cursor.behind(32)
        if _DEFINITION.match(ahead) and _LINE_START.search(behind):
            cursor.skip_past(_END_OF_LINE)
        elif (found := _ALERT.match(ahead)) and _LINE_START.search(behind):
            self._apply(found.end(), f"{found[1].capitalize()}:")
        elif found := _find_unread(ahead, behind):
            is_note = ahead.startswith("]:", found.end() - 1) and _LINE_START.search(behind)
            self._apply(found.end() + bool(is_note), None)
        elif len(ahead) == MAX_MARK_LENGTH and (found := _LONG_LINK.match(ahead)):
            self._long_address_at = place + found.end(1)
            self._apply(found.end(1) if ahead[0] == "!" else 1, None)
        else:
            return False
        return True


def _find_unread(ahead: str, behind: str) -> re.Match[str] | None:
    """A footnote's mark, or the box of a task in a list."""
    if found := _FOOTNOTE.match(ahead):
        return None if ahead[1].isdigit() and _INDEXED.search(behind) else found
    if found := _TASK.match(ahead):
        return found if _BULLET.search(behind) else None
    return _CITATIONS.match(ahead) if behind[-1] in ".,;!?。" else None
