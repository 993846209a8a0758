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
from vllm_voxtalker.text.omissions import Reason
from vllm_voxtalker.text.prose import Prose

EMOJI = regex.compile(
    r"[[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3✓✗✘♩-♬]"
    r"--[©®™‼⁉↔-↙〰]]",
    regex.V1,
)
UNFINISHED_BRACKETS = re.compile(
    r"!|!?\[[^\]\n]*(?:\](?:\([^\s)]*|: *[^\s]{0,8})?)?|【[\d:]*(?:†[^】\n]*)?"
    r"|\ue200[^\ue201\n]*|:(?:c\w*(?:\[[\w:]*(?:\](?:\{[\w=]*)?)?)?)?"
)
_BRACKETS = "[!【:\ue200\ue203\ue204\ue205\ue206"
_UNFINISHED_RUN = re.compile(r"\*+|_+|~+")
_FOOTNOTE = re.compile(
    r"\[\^[^\]\s]+\]|\[(?:citation needed|note \d+)\](?!\()"
    # ChatGPT's citations.
    r"|【[\d:]+†[^】\n]*】|\ue200\w*cite\ue202[^\ue201\n]*\ue201|[\ue203-\ue206]"
    r"|:contentReference\[oaicite:\d+\]\{index=\d+\}"
)
# Project Gutenberg's marks for a new page, and for a picture with no caption.
_PRINTED = re.compile(r"\[(?:(?P<page>Pg\.? ?(?:\d+|[ivxlc]+))|Illustration)\](?!\()")
_NUMBERS = re.compile(r"\[\d{1,3}(?:[,–-] ?\d{1,3})*\](?!\()")
# A number in brackets is a note's mark where it hangs on a stop, or on a word that ends a clause.
# "press[1]" and "按[1]" never are.
_BEFORE_NUMBERS = regex.compile(r"(?r)(?:\[(?:[\d,– -]+|\^[^\]\s]+)\][,–-]?)*")
_NOTED = regex.compile(r"(?r)[.,;!?。，；！？”’)）]|\S[\"'*_]")
_NOTED_WORD = regex.compile(
    r"(?r)[\p{L}\p{M}--\p{Han}\p{Hira}\p{Kana}]"
    r"(?<!\b(?i:press|dial|enter|type|select|choose|pick|reply|option|number|key|step))",
    regex.V1,
)
_NOTED_UNSPACED = regex.compile(r"(?![按选择入])[\p{Han}\p{Hira}\p{Kana}][。，；、\[\n]")
_INDEXED = re.compile(
    r"(?:(?<![\w'’])[A-Za-z]|\w_[^\W_]+|\b(?:arr|array|argv|args|items|list))(?:\[\w+\])*\Z"
)
_FIGURE = re.compile(r"[\d_]")
_LINE_START = re.compile(r"\n[ >]*\Z")
_DEFINED = r"\[[^\]^\n][^\]\n]*\]: *<?(?:https?://|www\.|mailto:|[#/]\w|\.\.?/)"
_DEFINITION = re.compile(rf"""{_DEFINED}[!-~]*(?: +(?:".*"|'.*'|\(.*\)))? *(?=\n|\Z)""")
_UNFINISHED_DEFINITION = re.compile(f"{_DEFINED}.*")
_ALERT = re.compile(r"\[!(NOTE|TIP|IMPORTANT|WARNING|CAUTION)\]")
_TASK = re.compile(r"\[[ xX]\](?= )")
_BULLET = re.compile(r"\n[ \t>]*[-+*] +\Z")
_LONG_LINK = re.compile(r"!?\[([^\[\]\n]*)\]\((?:https?://|data:)[!-(*-~]*\Z")
_END_OF_ADDRESS = re.compile(r"\)|(?=[^!-~])")
# As in: *Waves a hand* Nice to meet you. But not: *Poor* Tom, or *In that case* I will.
_UNFINISHED_ACTION = re.compile(r"\*(?:[^\W\d_][^*\n]{0,100}(?:(?<=\w)\*(?: [\"“]?\w?)?)?)?")
_ACTION = regex.compile(
    r"\*(?=\p{L})(?P<action>[^*\n]{0,100}\p{L})\* "
    r"[\"“]?(?:(?P<i>I\b)|\p{Lu}|(?<=\p{Han}\* )\p{Han})"
)
_VERB = regex.compile(r"\p{Ll}|\p{Han}|(?!This|Thus|Miss|Does)\p{L}{3,}(?:s|ing)\b")
_PHRASE = regex.compile(r".* \p{Ll}\S*")


class Inlines:
    def __init__(self, cursor: Cursor, prose: Prose) -> None:
        self._cursor, self._prose = cursor, prose
        # These count from the start of the whole text.
        self._marks: dict[int, Mark] = {}
        self._known = 0
        self._long_address_at = self._long_emphasis_at = self._stop_at = -1
        self._unpaired = ""

    def read(self) -> None:
        """Read the character at the cursor, with all that belongs to it if it is a mark."""
        cursor = self._cursor
        character, place = cursor.text[cursor.at], cursor.passed + cursor.at
        if place == self._long_address_at:
            return cursor.skip_past(0, _END_OF_ADDRESS, Reason.LINK)
        if character in _BRACKETS and self._read_brackets(place):
            return None
        if character == "*" and self._prose.is_at_sentence_start and cursor.behind(1) != "*":
            self._find_action(place)
        if place >= self._known and place not in self._marks and self._may_open(character):
            self._parse(place)
        if mark := self._marks.pop(place, None):
            self._apply(mark.end - place, mark.text, mark.reason)
            if place == self._stop_at:
                self._prose.end_sentence()
        elif character in "*_~":
            self._read_unpaired(place)
        else:
            self._prose.write(cursor.take(1))
        return None

    def _find_action(self, place: int) -> None:
        """A stage direction between stars is a sentence of its own."""
        if found := _ACTION.match(self._cursor.ahead(_UNFINISHED_ACTION)):
            action = found["action"]
            if _VERB.match(action) or (_PHRASE.fullmatch(action) and not found["i"]):
                self._stop_at = place + found.end("action")

    def _may_open(self, character: str) -> bool:
        return character in "\\&`*_~[<" or self._cursor.ahead(limit=2) == "!["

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
                self._marks[start + at] = mark._replace(end=start + mark.end)

    def _apply(self, length: int, text: str | None, reason: Reason = Reason.MARKUP) -> None:
        cursor = self._cursor
        written = cursor.ahead(limit=length).replace("\n", " ")
        if text is None or EMOJI.fullmatch(text):
            cursor.skip(length, reason)
            self._prose.leave_gap()
        elif len(text) > 1 and (at := written.find(text)) >= 0:
            cursor.skip(at)
            self._prose.write(cursor.take(len(text)))
            cursor.skip(length - at - len(text))
        elif text:
            self._prose.write(cursor.replace(length, " " * text.isspace() or clean_text(text)))
        else:
            cursor.skip(length, reason)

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
        cursor.skip(length)
        if can_open:
            self._prose.leave_gap()
        return None

    def _read_brackets(self, place: int) -> bool:
        """Read brackets that CommonMark doesn't know, or could tell only much later."""
        cursor = self._cursor
        ahead, behind = cursor.ahead(UNFINISHED_BRACKETS), cursor.behind(64)
        is_line_start = _LINE_START.search(behind) is not None
        if is_line_start and (found := _DEFINITION.match(cursor.ahead(_UNFINISHED_DEFINITION))):
            if found.end() < MAX_MARK_LENGTH:
                cursor.skip(found.end(), Reason.LINK)
            else:
                cursor.skip_past(found.end(), _END_OF_ADDRESS, Reason.LINK)
        elif is_line_start and (found := _ALERT.match(ahead)):
            self._apply(found.end(), f"{found[1].capitalize()}:")
        elif found := _FOOTNOTE.match(ahead):
            has_colon = is_line_start and ahead.startswith("]:", found.end() - 1)
            self._apply(found.end() + has_colon, None, Reason.NOTE)
        elif found := _PRINTED.match(ahead):
            self._apply(found.end(), None, Reason.PAGE_NUMBER if found["page"] else Reason.IMAGE)
        elif (found := _NUMBERS.match(ahead)) and not _INDEXED.search(behind):
            return self._read_numbers(found.end(), ahead, behind)
        elif (found := _TASK.match(ahead)) and _BULLET.search(behind):
            self._apply(found.end(), None)
        elif len(ahead) == MAX_MARK_LENGTH and (found := _LONG_LINK.match(ahead)):
            self._long_address_at = place + found.end(1)
            self._apply(found.end(1) if ahead[0] == "!" else 1, None, Reason.IMAGE)
        else:
            return False
        return True

    def _read_numbers(self, length: int, ahead: str, behind: str) -> bool:
        """Read `[1]`: a note's mark, or a number to say. The model takes brackets for a sound."""
        before = behind[: _BEFORE_NUMBERS.match(behind).start()]
        after = ahead[length : length + 1] or "\n"
        is_single = ahead[1 : length - 1].isdigit()
        is_clear = after in ".,;:!?)[\n" or before != behind or not is_single
        is_note = _NOTED.match(before) or (is_clear and _NOTED_WORD.match(before))
        if ahead[1] != "0" and (is_note or _NOTED_UNSPACED.match(before[-1:] + after)):
            self._apply(length, None, Reason.NOTE)
        elif is_single and not _FIGURE.match(before[-1:]):
            self._prose.leave_gap()
            self._cursor.skip(1)
            self._prose.write(self._cursor.take(length - 2))
            self._apply(1, None)
        else:
            return False
        return True
