"""Reading Markdown, tags and directions from left to right, as the text arrives.

Each mark is decided from a bounded stretch around it, and only once more text can't change that.
So the work is linear, and the result doesn't depend on where the fragments were cut.
"""

import re
from contextlib import suppress

import regex

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import (
    MAX_DESCRIPTION_LENGTH,
    may_become_description,
    split_description,
)
from vllm_voxtalker.text.markup.blocks import Blocks
from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH
from vllm_voxtalker.text.markup.cursor import Cursor, UndecidedError
from vllm_voxtalker.text.markup.directions import (
    COMMENT,
    LONG_TAG,
    MAX_VOICES,
    UNFINISHED_TAG,
    DirectionError,
    Tag,
    read_seconds,
    read_tag,
)
from vllm_voxtalker.text.markup.inlines import EMOJI, UNFINISHED_BRACKETS, Inlines
from vllm_voxtalker.text.omissions import Omission
from vllm_voxtalker.text.prose import HEADING, LINE, PARAGRAPH, RULE, Hold, Joint, Prose
from vllm_voxtalker.text.script import Pause
from vllm_voxtalker.text.tracing import Traced

_RAISED = "[⁰¹²³⁴-⁹]"
_SPECIAL = regex.compile(
    rf"[\n\\&`*_~\[\]<>|#!【]|(?P<emoji>{EMOJI.pattern}+)|(?P<note>{_RAISED}(?<=[.,;!?”。]{_RAISED}{{1,3}}))",
    regex.V1,
)
_PAUSE = re.compile(r"\[ *pause(?: *[:=]([^\]\n]*)| +([-+.\d][^\]\n]*)| *\](?!\())\]?", re.I)
_UNFINISHED_SUB = re.compile(r"(?is)(?!.*</sub\s*>).*")
_END_OF_SUB = re.compile(r"(?i)</sub\s*>")
_RAW_TAGS = ("pre", "script", "style")
_UNREAD = {
    name: re.compile(rf"(?i)</{name}\s{{0,40}}>") for name in ("think", "thinking", *_RAW_TAGS)
} | {COMMENT: re.compile("-->"), LONG_TAG: re.compile(">")}
_BLOCK_TAGS = {"p": PARAGRAPH, "hr": RULE} | dict.fromkeys(("br", "li", "tr", "div"), LINE)
_BLOCK_TAGS |= {f"h{level}": HEADING for level in range(1, 7)}
_SEPARATING_TAGS = ("s", "td", "th", "dt", "dd", "img", "audio", "summary", "blockquote")


class Markup:
    """Writes what it reads to `prose`.

    Attributes:
        descriptions: Those in brackets at the start of the text.
        voices: The names in its voice tags, in order, each once.
    """

    def __init__(self, prose: Prose, max_paused: float) -> None:
        self.descriptions: list[str] = []
        self.voices: list[str] = []
        self.omissions: list[Omission] = []
        self._prose, self._cursor = prose, Cursor()
        self._blocks = Blocks(self._cursor, prose)
        self._inlines = Inlines(self._cursor, prose)
        self._outer_voices: list[str | None] = []
        self._paused, self._max_paused = 0.0, max_paused
        self._is_line_start = self._is_line_empty = self._may_describe = True

    @property
    def held(self) -> str:
        return self._cursor.held

    def feed(self, text: Traced, is_last: bool, is_cut: bool = False) -> None:
        """At a cut, open marks are decided as at the end, but blocks and voices go on."""
        self._cursor.extend(text, is_last or is_cut)
        with suppress(UndecidedError):
            while self._cursor.has_more():
                self._read()
        if is_last:
            self._blocks.end_text()

    def _read(self) -> None:
        cursor = self._cursor
        if self._is_line_start:
            self._blocks.start_line()
            self._is_line_start = False
            return
        character = cursor.text[cursor.at]
        if character == "\n":
            self._blocks.end_line()
            cursor.at += 1
            self._is_line_start = self._is_line_empty = True
            self._may_describe &= not self.descriptions
        elif character.isspace() and self._is_line_empty:
            cursor.at += 1
        elif not self._read_direction(character):
            self._read_text(character)
            self._may_describe = self._is_line_empty = False

    def _read_direction(self, character: str) -> bool:
        if character not in "<[":
            return character in "(（" and self._may_describe and self._read_description()
        place, text = self._cursor.place, self._cursor.ahead(limit=80)
        try:
            return self._read_tag() if character == "<" else self._read_pause()
        except DirectionError as fault:
            written = "".join(text.partition(">" if character == "<" else "]")[:2])
            message = f"input has {written!r} at character {place + 1}, but {fault}."
            raise InvalidRequestError(message, "input") from None

    def _read_text(self, character: str) -> None:
        cursor, blocks = self._cursor, self._blocks
        special = _SPECIAL.search(cursor.text, cursor.at)
        if not special or special.start() > cursor.at:
            end = special.start() if special else len(cursor.text)
            self._prose.write(cursor.take(end - cursor.at))
        elif special.lastgroup:
            # An emoji that opens a line is a bullet.
            if special["emoji"] and self._is_line_empty and blocks.is_plain:
                self._prose.end_block(LINE)
            cursor.at = special.end()
            self._prose.leave_gap()
        elif character not in "|#":
            self._inlines.read()
        elif not (blocks.read_bar() if character == "|" else blocks.read_hashes()):
            self._prose.write(cursor.take(1))

    def _read_description(self) -> bool:
        if not self._blocks.is_plain or len(", ".join(self.descriptions)) > MAX_DESCRIPTION_LENGTH:
            return False
        text = self._cursor.ahead(limit=MAX_DESCRIPTION_LENGTH + 1)
        # Before a lone emoji too, brackets hold a description.
        worded = EMOJI.sub("x", text)
        if may_become_description(worded) and not self._cursor.is_whole:
            raise UndecidedError
        description, rest = split_description(worded)
        # As in: (Smith, 2012); and so on.
        if description is None or rest.startswith(";"):
            return False
        brackets = self._cursor.take(len(text[: -len(rest)].rstrip())).text
        self.descriptions.append(" ".join(EMOJI.sub(" ", brackets[1:-1]).split()))
        self._start_afresh()
        return True

    def _start_afresh(self) -> None:
        """What follows a tag or a description at the start of a line may be a heading or such."""
        self._is_line_start = self._is_line_empty and self._blocks.is_plain

    def _read_pause(self) -> bool:
        if not (found := _PAUSE.match(self._cursor.ahead(UNFINISHED_BRACKETS))):
            return False
        if not found[0].endswith("]"):
            raise DirectionError("its bracket never closes")
        self._pause({"time": found[found.lastindex]} if found.lastindex else {})
        self._cursor.at += found.end()
        self._start_afresh()
        return True

    def _pause(self, attributes: dict[str, str]) -> None:
        seconds = read_seconds(attributes)
        self._paused += seconds
        if round(self._paused, 3) > self._max_paused:
            raise DirectionError(f"a text's pauses can total {self._max_paused} s at most")
        if attributes == {"strength": "none"}:
            self._prose.leave_gap()
        else:
            self._prose.join(Joint(Hold.FIRM, Pause(seconds, is_exact=True)))

    def _read_tag(self) -> bool:
        cursor = self._cursor
        text = cursor.ahead(UNFINISHED_TAG)
        if not (tag := read_tag(text, self._blocks.is_in_xml)):
            return False
        name = tag.name
        if name == "sub" and tag.attributes:
            self._substitute(tag)
            return True
        cursor.at += tag.length
        self._blocks.is_in_xml |= name in ("speak", "voice")
        if name == "break" and not tag.is_end:
            self._pause(tag.attributes)
        elif name == "voice" and not tag.is_empty:
            self._change_voice(tag)
        elif name in _UNREAD and not (tag.is_end or tag.is_empty):
            # In a sentence, "the <script> tag" hides nothing.
            if self._is_line_empty or name not in _RAW_TAGS:
                cursor.skip_past(_UNREAD[name])
            self._prose.leave_gap()
        elif name in _BLOCK_TAGS:
            self._prose.end_block(_BLOCK_TAGS[name])
        elif name in _SEPARATING_TAGS or name in _UNREAD or tag.is_empty:
            self._prose.leave_gap()
        self._start_afresh()
        return True

    def _substitute(self, tag: Tag) -> None:
        if not (alias := tag.attributes.get("alias")):
            raise DirectionError('it needs an alias, as in <sub alias="what to say">')
        text = self._cursor.ahead(_UNFINISHED_SUB, tag.length + MAX_MARK_LENGTH)
        if not (end := _END_OF_SUB.search(text, tag.length)):
            raise DirectionError(f"no </sub> follows within {MAX_MARK_LENGTH} characters")
        element = self._cursor.take(end.end())
        inner = (tag.length, end.start()) if end.start() > tag.length else (0, end.end())
        self._prose.write(element.replacing(*inner, alias))
        self._may_describe = self._is_line_empty = False

    def _change_voice(self, tag: Tag) -> None:
        if tag.is_end:
            voice = self._outer_voices.pop() if self._outer_voices else None
        elif voice := tag.attributes.get("name"):
            self._outer_voices.append(self._prose.voice)
            if voice not in self.voices:
                self.voices.append(voice)
            if len(self.voices) > MAX_VOICES:
                raise DirectionError(f"a text can name {MAX_VOICES} voices at most")
        else:
            raise DirectionError('it needs a name, as in <voice name="alloy">')
        self._may_describe = False
        if voice != self._prose.voice:
            self._prose.voice = voice
            self._prose.join(Joint(Hold.FIRM))


class NoMarkup:
    """Reads everything as it stands. A blank line is still a good place for a cut."""

    held = ""

    def __init__(self, prose: Prose) -> None:
        self.descriptions: list[str] = []
        self.voices: list[str] = []
        self.omissions: list[Omission] = []
        self._prose = prose
        self._is_line_blank = False

    def feed(self, text: Traced, is_last: bool, is_cut: bool = False) -> None:
        for line in re.finditer(r".*\n|.+", text.text):
            self._prose.write(text[line.start() : line.end()])
            self._is_line_blank &= line[0].isspace()
            if line[0].endswith("\n"):
                if self._is_line_blank:
                    self._prose.join(Joint(Hold.LOOSE))
                self._is_line_blank = True
