"""Reading the starts and ends of lines: headings, lists, quotes, tables, rules and code."""

import re
from enum import Enum, auto

from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH, LineHead, read_line_head
from vllm_voxtalker.text.markup.cursor import Cursor
from vllm_voxtalker.text.omissions import Reason
from vllm_voxtalker.text.prose import BEFORE_HEADING, HEADING, LINE, PARAGRAPH, RULE, Joint, Prose

_MARKS = r"(?:[^\S\n]|[-+*•◦▪‣>#_=~`|:.)0-9])*"
_HEAD = re.compile(_MARKS)
_UNFINISHED_HEAD = re.compile(rf"{_MARKS}+|(?={_MARKS}?(?:```|~~~)).*")
_UNFINISHED_LINE = re.compile(".*")
_BULLETS = str.maketrans(dict.fromkeys("•◦▪‣", "-") | dict.fromkeys("\xa0\u3000", " "))
_NUMBER = re.compile(r"[0-9]+[.)]")
_UNDERLINE = re.compile(r"==+|--+")
_ORNAMENT = re.compile(r"={3,}|~[~* ]+~")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: \t]+")
# A table need not start its rows with a bar. The line under its first row then tells.
_UNFINISHED_ROW = re.compile(r"(?:[^\n.!?]|[.!?](?!\s))*+(?:\n[-|: \t]*)?")
_FIRST_ROW = re.compile(r"(?:[^\n.!?]|[.!?](?!\s))*+\n[ |:]*-[-: ]*\|[-|: \t]*\n")
_BOLD_LINE = re.compile(r"\n\*\*[^*\n]+\*\*:? *\Z")
_CLOSING_HASHES = re.compile(r"#+[ \t]*")
# Books indent their verse and part their scenes with tildes, so neither alone makes code.
_CODE = re.compile(
    r"[a-z_][\w.\[\]]* [-+*:]?= (?!.*[A-Za-z]+ [A-Za-z]+ [A-Za-z]).+|[a-z_][\w.]*\((?!e?s\)).*\);?"
    r"|.*[\w)] ?\{|\$ [a-z.].*|#!/.*|#include ?[<\"].*|(?:def|class) \w+(?:\(.*\).*)?:"
    r"|(?:const|let|var|int) \w+ = .*|import [a-z_][\w.]*(?: as \w+)?|from [\w.]+ import [\w, *]+"
    r"|(?:sudo|pip3?|npm|npx|apt|apt-get|curl|wget|docker|kubectl|mkdir|chmod) [-a-z].*"
    r"|git (?:clone|add|commit|push|pull|checkout|status)\b.*",
    re.ASCII,
)
_WORDS = re.compile(r"[\"“‘]?[A-Z][a-z'’]*[,;]? |(?:[\w'’]+[,;]? ){3}[^=(]*$|[^\x00-\x7f]|[$\d]\d")
_UNFINISHED_FENCE = re.compile(r".*(?:\n.*)?")
_LANGUAGE = re.compile(r"[a-z{][\w+#.{}-]*(?: +\w+=.*)?", re.ASCII)


class _Block(Enum):
    PARAGRAPH = auto()
    ITEM = auto()
    HEADING = auto()
    ROW = auto()


_ENDINGS = {_Block.ITEM: LINE, _Block.HEADING: HEADING, _Block.ROW: LINE}


def _closer_of(fence: str, is_quoted: bool) -> re.Pattern[str]:
    """A block never closes if its quotation ends first, or another fence names a language."""
    start = rf"\n[ \t>]{{0,40}}{fence}"
    end = rf"{start}{fence[0]}{{0,20}}[ \t]{{0,40}}(?=\n)"
    never = f"{start}[A-Za-z]" + r"|\n[^ \t>]" * is_quoted
    return re.compile(f"{end}|(?P<never>(?={never}))")


class Blocks:
    """Knows which block the cursor is in, and ends each with its stop and pause.

    Attributes:
        is_in_xml: The text has directions, whose indents mean nothing.
    """

    def __init__(self, cursor: Cursor, prose: Prose) -> None:
        self._cursor, self._prose = cursor, prose
        self._block: _Block | None = None
        self._is_in_list = self._is_in_table = self._is_in_quote = self._has_margin = False
        self._is_labelled = self._is_in_code = self.is_in_xml = False

    @property
    def is_plain(self) -> bool:
        return self._block in (None, _Block.PARAGRAPH) and not self._is_in_quote

    def start_line(self) -> None:
        cursor = self._cursor
        line = cursor.ahead(_UNFINISHED_HEAD).partition("\n")[0]
        head = _HEAD.match(line)[0]  # type: ignore[index]
        marks = head.lstrip()
        indent = head[: len(head) - len(marks)]
        is_deep = len(indent.expandtabs(4)) >= (8 if self._is_in_list else 4)
        if is_deep and (code := self._find_code()):
            cursor.skip(len(code), Reason.CODE)
            self._is_in_code = True
            return
        if not marks and head != line:
            cursor.skip(len(indent))
            self._start_text(bool(indent), line[len(indent) :])
        elif not (("```" in marks or "~~~" in marks) and self._read_fence(line, len(indent))):
            if head == line and self._read_bare(marks.strip("> \t")):
                cursor.skip(len(line))
            else:
                cursor.skip(len(indent))
                text = marks if head == line else f"{marks}x"
                self._read_marks(read_line_head(text.translate(_BULLETS)), text, bool(indent), line)
        self._is_in_code &= not line.strip()

    def end_line(self) -> None:
        if self._block in (_Block.HEADING, _Block.ROW):
            self.end(_ENDINGS[self._block])
        elif self._block is _Block.PARAGRAPH and _BOLD_LINE.search(self._cursor.behind()):
            self.end(HEADING)
        self._prose.separate()

    def end_text(self) -> None:
        """A last paragraph stays as it was written."""
        if self._block in _ENDINGS:
            self.end(_ENDINGS[self._block])

    def end(self, joint: Joint) -> None:
        self._prose.end_block(joint)
        self._block = None

    def read_bar(self) -> bool:
        """Read a `|`, if it divides a table's cells."""
        if self._block is not _Block.ROW:
            if not _FIRST_ROW.match(self._cursor.ahead(_UNFINISHED_ROW)):
                return False
            self._block = _Block.ROW
        self._cursor.skip(1)
        self._prose.separate(", ")
        return True

    def read_hashes(self) -> bool:
        """Read a `#`, if it is one of those that may close a heading."""
        if self._block is not _Block.HEADING or self._cursor.behind(1) != " ":
            return False
        rest = self._cursor.ahead(_CLOSING_HASHES).partition("\n")[0]
        if is_closing := bool(_CLOSING_HASHES.fullmatch(rest)):
            self._cursor.skip(len(rest))
        return is_closing

    def _read_bare(self, marks: str) -> bool:
        """Read a line that is blank or only draws something."""
        if not marks:
            if self._block is _Block.PARAGRAPH:
                self._prose.end_paragraph()
            self.end(PARAGRAPH)
            self._is_in_table = self._is_in_quote = False
        elif self._block is _Block.PARAGRAPH and _UNDERLINE.fullmatch(marks):
            self.end(HEADING)
        elif _ORNAMENT.fullmatch(marks):
            self.end(RULE)
        elif _TABLE_RULE.fullmatch(marks):
            self.end(LINE)
            self._is_in_table = True
        else:
            return False
        return True

    def _find_code(self) -> str | None:
        """The indented line at the cursor, if it is surely code."""
        if self._block or self.is_in_xml or not self._has_margin:
            return None
        line = self._cursor.ahead(_UNFINISHED_LINE).partition("\n")[0]
        text = line.strip()
        is_code = _CODE.fullmatch(text) or (self._is_in_code and not _WORDS.match(text))
        return line if text and is_code and len(line) < MAX_MARK_LENGTH else None

    def _read_fence(self, line: str, indent: int) -> bool:
        """Read a fence. Its block is left out only if it closes."""
        cursor, text = self._cursor, line[indent:]
        if not (fence := read_line_head(text.translate(_BULLETS)).fence):
            return False
        before, _, info = text.partition(fence)
        is_code = fence[0] == "`" or bool(_LANGUAGE.fullmatch(info.strip()))
        if not (is_code or info.strip()):
            lines = cursor.ahead(_UNFINISHED_FENCE).split("\n")
            is_code = bool(lines[1:] and _CODE.fullmatch(lines[1].strip("> \t")))
        closer = _closer_of(fence[:20], is_quoted=">" in before)
        closes = is_code and cursor.closes(len(line), closer, may_wait=fence[0] == "`")
        self.end(PARAGRAPH if is_code or info.strip() else RULE)
        cursor.skip(indent)
        self._read_numbers(before)
        if closes:
            cursor.skip_past(len(fence + info), closer, Reason.CODE)
        else:
            cursor.skip(len(fence))
            if info.strip():
                self._start_text(bool(indent), info)
        return True

    def _read_numbers(self, marks: str) -> None:
        """Of the marks that open a line, only a list's numbers are said."""
        written = self._cursor.take(len(marks))
        for number in _NUMBER.finditer(marks):
            self._prose.write(written[number.start() : number.end()])
            self._prose.glue()

    def _read_marks(self, head: LineHead, text: str, is_indented: bool, line: str) -> None:
        blocks, number = head.blocks, _NUMBER.search(text, 0, head.length)
        if head.fence or (number and not self._may_number(number[0])):
            self._start_text(is_indented, text)
            return
        if "hr" in blocks:
            self.end(RULE)
        elif "heading_open" in blocks:
            self.end(BEFORE_HEADING)
            self._block, self._is_in_list = _Block.HEADING, False
        elif "list_item_open" in blocks:
            self.end(LINE)
            self._block, self._is_in_list, self._is_in_table = _Block.ITEM, True, False
        else:
            if "blockquote_open" in blocks and not self._is_in_quote:
                self.end(LINE)
            self._start_text(is_indented, line[len(line) - len(line.lstrip()) + head.length :])
        self._is_in_quote |= "blockquote_open" in blocks
        self._read_numbers(text[: head.length])

    def _may_number(self, number: str) -> bool:
        """A wrapped line may start with a number that ends a sentence."""
        if len(number) > len("999."):
            return False
        is_after_stop = self._cursor.behind().rstrip().endswith(tuple(":.!?：。*"))
        return self._block is not _Block.PARAGRAPH or number[:-1] == "1" or is_after_stop

    def _start_text(self, is_indented: bool, text: str) -> None:
        if self._is_in_table or text.startswith("| "):
            self.end(LINE)
            self._block = _Block.ROW
            return
        is_after_item = self._block is _Block.ITEM and not (is_indented or text[:1].islower())
        # As in: **Name:** Ann
        is_labelled = text.startswith("**")
        if is_after_item or (is_labelled and self._is_labelled and self._block is _Block.PARAGRAPH):
            self.end(LINE)
        self._is_labelled = is_labelled
        if self._block is None:
            self._block = _Block.PARAGRAPH
            self._is_in_list &= is_indented
        self._has_margin |= not is_indented
