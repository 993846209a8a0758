"""Writing down what is read: single spaces, a stop after each block, and what lies between."""

import re
from enum import Enum, auto
from typing import NamedTuple

import regex

from vllm_voxtalker.text.languages import is_english
from vllm_voxtalker.text.script import HEADING_PAUSE, LINE_PAUSE, PARAGRAPH_PAUSE, RULE_PAUSE, Pause
from vllm_voxtalker.text.tracing import Traced

# Stands for the space after a list's number, where no cut may fall.
GLUE = "\u2060"
# Of a longer row of punctuation, the rest is left out.
_MAX_UNSPOKEN = 64
_MAX_TITLE_LENGTH = 60
_RECENT = 200
_SPELLED = {"-": "dash", ".": "dot", "@": "at", "_": "underscore", "/": "slash", "+": "plus"}

_ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")
_UNSPOKEN = re.compile(rf"(?<![\W_])[\W_]{{{_MAX_UNSPOKEN + 1},}}")
_UNSPOKEN_END = regex.compile(r"(?r)[^\p{L}\p{N}]*")
_STOPPED = regex.compile(r"(?r)[\p{Terminal_Punctuation}…—–][\p{Pe}\p{Pi}\p{Pf}\"'*_ ]*")
_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}…]")
_FUSES = regex.compile(
    r"[^\s\p{Ps}\p{Pi}\p{Han}\p{Hira}\p{Kana}\"'，。！？\u2060][\p{L}\p{N}\p{Sc}]"
)
_MARK = regex.compile(r"\p{M}")
_SENTENCE_END = regex.compile(r"(?r)[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"' ]*")
_STOPS = (
    (regex.compile(r"(?r)[\p{Han}\p{Hiragana}\p{Katakana}ー]\P{L}*"), "。"),
    (regex.compile(r"(?r)[\p{Devanagari}\p{Bengali}]\P{L}*"), "।"),
    (regex.compile(r"(?r)[\p{Thai}\p{Lao}]"), ""),
)


class Hold(Enum):
    """Whether text that is too short to be said alone may join the text across a joint."""

    LOOSE = auto()  # It joins what follows.
    BEFORE_HEADING = auto()  # It joins what came before, or failing that the heading.
    FIRM = auto()  # It joins what came before.
    AFTER_HEADING = auto()  # It stands alone.
    CUT = auto()  # It stands alone, as its writer or its listener can't wait.


class Joint(NamedTuple):
    """The end of a block or a direction, and the voice from there on."""

    hold: Hold
    pause: Pause | None = None
    voice: str | None = None


LINE = Joint(Hold.LOOSE, LINE_PAUSE)
PARAGRAPH = Joint(Hold.LOOSE, PARAGRAPH_PAUSE)
BEFORE_HEADING = Joint(Hold.BEFORE_HEADING, HEADING_PAUSE)
HEADING = Joint(Hold.AFTER_HEADING, HEADING_PAUSE)
RULE = Joint(Hold.FIRM, RULE_PAUSE)
CUT = Joint(Hold.CUT)


def missing_stop(text: str) -> str:
    """The stop that would end `text` in its script, or nothing if it has one."""
    if _STOPPED.match(text):
        return ""
    return next((stop for script, stop in _STOPS if script.match(text)), ".")


class Prose:
    """What it writes doesn't depend on how its text is divided among calls.

    Attributes:
        voice: Who says the text after the next joint.
        recent: The end of what has been written, which shows its language.
    """

    def __init__(self) -> None:
        self.voice: str | None = None
        self._written: list[Traced | Joint] = []
        self.recent = self._tail = ""
        self._length = self._unspoken = self._source_end = 0
        # What goes before the next text. A stop may yet have to go first.
        self._separator = ""
        self._is_after_gap = False
        # While text is spelled, what goes before its next character.
        self._between_letters: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been written since the last joint."""
        return not self._tail

    @property
    def is_at_sentence_start(self) -> bool:
        return self.is_empty or _SENTENCE_END.match(self._tail) is not None

    def collect(self) -> list[Traced | Joint]:
        written, self._written = self._written, []
        return written

    def spell(self, is_on: bool) -> None:
        """From here on, text is written character by character, or no longer."""
        self._between_letters = "" if is_on else None
        self.leave_gap()

    def write(self, text: Traced) -> None:
        if self._between_letters is None:
            return self._write(text)
        for at, character in enumerate(text.text):
            if _MARK.match(character):
                self._write(text[at : at + 1])
            elif not character.isspace():
                if character in _SPELLED and is_english(self.recent):
                    character = _SPELLED[character]
                elif character.isascii():
                    character = character.upper()
                if self._between_letters:
                    self.separate(self._between_letters)
                self._between_letters = ", "
                self._write(text.replacing(at, at + 1, character))
        return None

    def _write(self, text: Traced) -> None:
        if _ODD_SPACE.search(text.text):
            text = text.edited((*space.span(), " ") for space in _ODD_SPACE.finditer(text.text))
        starts_spaced, ends_spaced = text.text.startswith(" "), text.text.endswith(" ")
        if starts_spaced:
            self.separate()
        words = text[starts_spaced : -1 if ends_spaced else None]
        # The gap goes on past a dot, so that "5" and ".5" don't become one figure.
        while self._is_after_gap and words.text.startswith((".", ",", ":")):
            self._separator = ""
            self._append(words[:1])
            words = words[1:]
            if words.text.startswith(" "):
                self.separate()
                words = words[1:]
        if words.text:
            if self._is_after_gap and _CLOSING.match(words.text):
                self._separator = ""
            elif self._is_after_gap and _FUSES.match(self._tail[-1:] + words.text[0]):
                self._separator = self._separator or " "
            self._add(self._separator)
            self._separator, self._is_after_gap = "", False
            self._append(words)
        if ends_spaced:
            self.separate()

    def separate(self, separator: str = " ") -> None:
        if self.is_empty or self._tail.endswith((" ", GLUE)):
            return
        if _STOPPED.match(self._tail):
            self._add(" ")
        else:
            self._separator = max(self._separator, separator, key=len)

    def leave_gap(self) -> None:
        """Something is left out here. The words around it don't fuse, and no comma floats."""
        self._is_after_gap = True

    def glue(self) -> None:
        self._add(GLUE)

    def end_sentence(self) -> None:
        if self._lacks_stop():
            self._add(missing_stop(self._tail))

    def end_block(self, joint: Joint) -> None:
        self.end_sentence()
        self.join(joint)

    def end_paragraph(self) -> None:
        """A short one with no stop is a title."""
        is_title = self._lacks_stop() and self._length <= _MAX_TITLE_LENGTH
        self.end_block(HEADING if is_title else PARAGRAPH)

    def join(self, joint: Joint) -> None:
        self._written.append(Joint(joint.hold, joint.pause, self.voice))
        self._tail = self._separator = ""
        self._length = self._unspoken = 0

    def _lacks_stop(self) -> bool:
        return self._length > self._unspoken and not _STOPPED.match(self._tail.rstrip(GLUE))

    def _add(self, text: str) -> None:
        if text:
            self._append(Traced.standing_for(text, self._source_end, self._source_end))

    def _append(self, text: Traced) -> None:
        self._tail = (self._tail + text.text)[-8:]
        self.recent = (self.recent + text.text)[-_RECENT:]
        length = len(text.text)
        self._length += length
        self._source_end = text.ends[-1]
        earlier = min(self._unspoken, _MAX_UNSPOKEN + 1)
        unspoken = len(_UNSPOKEN_END.match(text.text)[0])
        self._unspoken = unspoken + (self._unspoken if unspoken == length else 0)
        if earlier + length > _MAX_UNSPOKEN:
            rows = _UNSPOKEN.finditer("." * earlier + text.text)
            cuts = ((row.start() + _MAX_UNSPOKEN - earlier, row.end() - earlier) for row in rows)
            text = text.edited((max(at, 0), end, " " * (at >= 0)) for at, end in cuts if end)
        if self._written and isinstance(self._written[-1], Traced):
            self._written[-1].extend(text)
        else:
            self._written.append(text)
