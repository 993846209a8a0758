"""Reading Markdown, tags and directions from left to right, as the text arrives.

Each mark is decided from a bounded stretch around it, and only once more text can't change that.
So the work is linear, and the result doesn't depend on where the fragments were cut. Only a block
that is left out whole looks further, for its end: one that never closes hides nothing.
"""

import re

import regex

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import (
    MAX_DESCRIPTION_LENGTH,
    has_speech,
    may_become_description,
    split_description,
)
from vllm_voxtalker.text.languages import is_english, yes_or_no
from vllm_voxtalker.text.markup.blocks import Blocks
from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH
from vllm_voxtalker.text.markup.cursor import Cursor, UndecidedError
from vllm_voxtalker.text.markup.directions import (
    CHANNEL_CALL,
    COMMENT,
    HIDDEN,
    HIDDEN_DETAILS,
    LONG_TAG,
    MAX_VOICES,
    UNFINISHED_TAG,
    DirectionError,
    Tag,
    closer_of,
    read_seconds,
    read_tag,
)
from vllm_voxtalker.text.markup.inlines import EMOJI, UNFINISHED_BRACKETS, Inlines
from vllm_voxtalker.text.markup.mathematics import MAX_FORMULA_LENGTH, find_formula, say_tex
from vllm_voxtalker.text.markup.superscripts import Raised, judge_raised
from vllm_voxtalker.text.omissions import Omission, Reason
from vllm_voxtalker.text.prose import HEADING, LINE, PARAGRAPH, RULE, Hold, Joint, Prose
from vllm_voxtalker.text.script import Pause
from vllm_voxtalker.text.tracing import Traced

_RAISED = "[⁰¹²³⁴-⁹]"
_SPECIAL = regex.compile(
    rf"[\n\\&`*_~\[\]<>|#!$^【\ue200\ue203-\ue206]|:(?![^c])|(?P<emoji>{EMOJI.pattern}+)"
    rf"|(?P<note>{_RAISED}(?<=[.,;!?”。]{_RAISED}{{1,3}}))",
    regex.V1,
)
_PAUSE = re.compile(r"\[ *pause(?: *[:=]([^\]\n]*)| +([-+.\d][^\]\n]*)| *\](?!\())\]?", re.I)
_UNFINISHED_SUB = re.compile(r"(?is)(?!.*</sub\s*>).*")
_END_OF_SUB = re.compile(r"(?i)</sub\s*>")
# A tick or a cross that is all of a cell, or all that follows a colon, is an answer.
TICKS, CROSSES = "✅✔✓☑", "❌✗✘✖❎☒🚫⛔"
_BEFORE_ANSWER = re.compile(r"(?:[|:：]|<td>)[ *]*\Z")
_UNFINISHED_ANSWER = re.compile(r".[ *]*")
_ANSWER = re.compile(r".[ *]*(?:[|(<\n.,;]|\Z)")
# As in: "print a <think> tag".
_BEFORE_MENTION = re.compile(r"(?:\w,? |[\w,:] [(\"“'‘])\Z")
_AFTER_MENTION = re.compile(r"[ ,.;:!?)\"”'’]|\Z")
_CALLED_A_TAG = re.compile(r" (?:tag|element)s?\b")
_UNFINISHED_MENTION = re.compile(r"<[^>]*>(?: (?:[te][a-z]{0,7})?)?")
_UNFINISHED_ELEMENT = re.compile(r"(?:<[^>]*>|\[/?THINK\])\s*(?:<[a-z]{0,8})?")
_DATA = re.compile(r"\s*(?:[{\[]|<(?:function|invoke|param))")
_WORDS_AFTER_DATA = r"\}(?:\s{1,9}[^\W\d]|[A-Z\u4e00-\u9fff])"
_UNBROKEN = re.compile(r"[!-~]{100}\Z")
_UNFINISHED_RAISED = re.compile(r"(?i)<sup>[^<]{0,12}(?:<(?:/(?:s(?:u(?:p(?:>[ A-Z]?)?)?)?)?)?)?")
# With no marks of its own.
_RAISED_TEXT = re.compile(r"(?i)<sup>(\*{1,3}|(?:(?!\]\()[^<&\\$^_*`\n]){1,12})</sup>")
_SPELLING = ("characters", "spell-out", "verbatim", "digits", "letters")
_OBEYED = ("break", "voice", "speak", "spell")
_NOT_OBEYED = re.compile(
    r"volume|speed|emotion|prosody|emphasis|phoneme|say-as|lang|audio|(?:amazon|mstts|google):.*"
)
# These may stand inside a word. Any other tag parts the words around it.
_JOINING_TAGS = {"b", "i", "u", "em", "strong", "span", "font", "small", "mark", "wbr", "sub"}
_JOINING_TAGS |= {"emphasis", "prosody", "phoneme", "ruby", "rb"}
_BLOCK_TAGS = {"p": PARAGRAPH, "hr": RULE} | dict.fromkeys(("br", "li", "tr", "div"), LINE)
_BLOCK_TAGS |= {f"h{level}": HEADING for level in range(1, 7)}


class Markup:
    """Writes what it reads to `prose`.

    Attributes:
        descriptions: Those in brackets at the start of the text.
        voices: The names in its voice tags, in order, each once.
        omissions: What has been left out, in order.
    """

    def __init__(self, prose: Prose, max_paused: float, is_live: bool) -> None:
        self.descriptions: list[str] = []
        self.voices: list[str] = []
        self._prose, self._cursor = prose, Cursor(is_live)
        self.omissions = self._cursor.omissions
        self._blocks = Blocks(self._cursor, prose)
        self._inlines = Inlines(self._cursor, prose)
        self._outer_voices: list[str | None] = []
        self._paused, self._max_paused = 0.0, max_paused
        self._is_line_start = self._is_line_empty = self._may_describe = True
        self._is_last = self._is_hurried = self._is_ssml = False

    @property
    def held(self) -> str:
        return self._cursor.held

    @property
    def is_behind(self) -> bool:
        """Whether text that a block had held back waits for `read_on`."""
        return self._cursor.is_behind

    def expect_no_more(self) -> None:
        self._cursor.is_written = True

    def feed(self, text: Traced, is_last: bool, is_cut: bool = False) -> None:
        """At a cut, open marks are decided as at the end, but blocks and voices go on."""
        self._cursor.add(text, is_last, is_cut)
        self._is_last, self._is_hurried = is_last, False
        self.read_on()

    def hurry(self) -> None:
        """A price no longer waits to see if it starts a formula, nor a last "!" an image."""
        self._is_hurried = True
        self.read_on()

    def read_on(self) -> None:
        self._cursor.refill()
        try:
            while self._cursor.has_more():
                self._read()
        except UndecidedError:
            return
        if self._is_last and not self.is_behind:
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
            cursor.skip(1)
            self._is_line_start = self._is_line_empty = True
            self._may_describe &= not self.descriptions
        elif character.isspace() and self._is_line_empty:
            cursor.skip(1)
        elif not self._read_direction(character):
            self._read_text(character)
            self._may_describe = self._is_line_empty = False

    def _read_direction(self, character: str) -> bool:
        if character not in "<[":
            return character in "(（" and self._may_describe and self._read_description()
        place, text = self._cursor.place, self._cursor.ahead(limit=80)
        try:
            return (character == "[" and self._read_pause()) or self._read_tag()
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
        elif special["note"]:
            cursor.skip(1, Reason.NOTE)
            self._prose.leave_gap()
        elif special["emoji"]:
            self._read_emoji(character, special.end() - cursor.at)
        elif character in "$\\^_" and self._read_formula():
            pass
        elif character in "$^" or (self._is_hurried and cursor.held in ("!", ":")):
            self._prose.write(cursor.take(1))
        elif character not in "|#":
            self._inlines.read()
        elif not (blocks.read_bar() if character == "|" else blocks.read_hashes()):
            self._prose.write(cursor.take(1))

    def _read_emoji(self, first: str, length: int) -> None:
        cursor, prose = self._cursor, self._prose
        may_answer = first in TICKS + CROSSES and _BEFORE_ANSWER.search(cursor.behind(16))
        if may_answer and _ANSWER.match(cursor.ahead(_UNFINISHED_ANSWER)):
            prose.leave_gap()
            prose.write(cursor.replace(1, yes_or_no(first in TICKS, prose.recent) or first))
        else:
            # An emoji that opens a line is a bullet.
            if self._is_line_empty and self._blocks.is_plain:
                prose.end_block(LINE)
            cursor.skip(length)
        prose.leave_gap()

    def _read_formula(self) -> bool:
        cursor = self._cursor
        text = cursor.ahead(limit=MAX_FORMULA_LENGTH)
        is_whole = cursor.is_whole or len(text) == MAX_FORMULA_LENGTH
        is_whole |= self._is_hurried and text[1:2].isdigit()
        if (formula := find_formula(text, cursor.behind(1), is_whole)) is None:
            raise UndecidedError
        if formula.length:
            self._write_apart(formula.length, say_tex(formula.tex, is_english(self._prose.recent)))
        return formula.length > 0

    def _write_apart(self, length: int, words: str) -> None:
        self._prose.leave_gap()
        self._prose.write(self._cursor.replace(length, words))
        self._prose.leave_gap()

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
        brackets = text[: -len(rest)].rstrip()
        self._cursor.skip(len(brackets), Reason.DESCRIPTION)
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
        self._cursor.skip(found.end(), Reason.DIRECTION)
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
        if not (tag := read_tag(cursor.ahead(UNFINISHED_TAG), self._is_ssml)):
            return False
        name, opens = tag.name, not (tag.is_end or tag.is_empty)
        if name in (COMMENT, LONG_TAG):
            return self._read_comment(tag)
        if name == "sub" and tag.attributes:
            self._substitute(tag)
        elif name == "sup" and opens:
            self._read_raised(tag)
        elif name in HIDDEN or (name == "details" and tag.attributes.get("type") in HIDDEN_DETAILS):
            self._read_hidden(tag)
        elif self._is_named(tag):
            self._say_name(tag)
        else:
            self._obey(tag)
        self._start_afresh()
        return True

    def _is_named(self, tag: Tag) -> bool:
        """Whether a sentence speaks of a tag: "use the <div> element"."""
        if tag.attributes or tag.name in _OBEYED or not tag.name:
            return False
        if not _BEFORE_MENTION.search(self._cursor.behind(3)):
            return False
        return bool(_CALLED_A_TAG.match(self._cursor.ahead(_UNFINISHED_MENTION), tag.length))

    def _say_name(self, tag: Tag) -> None:
        self._cursor.skip(len("</") if tag.is_end else len("<"))
        self._prose.write(self._cursor.take(len(tag.name)))
        self._cursor.skip(tag.length - len(tag.name) - 1 - tag.is_end)

    def _obey(self, tag: Tag) -> None:
        cursor, prose, name = self._cursor, self._prose, tag.name
        spells = name == "spell" or tag.attributes.get("interpret-as") in _SPELLING
        spells = spells and name in ("spell", "say-as") and not (tag.is_end or tag.is_empty)
        spells = spells and cursor.closes(tag.length, closer_of(name, r"\n\n"))
        is_after_figure = cursor.behind(1).isdigit()
        if name in _OBEYED or spells or (name == "say-as" and tag.is_end):
            cursor.skip(tag.length, Reason.DIRECTION)
        else:
            is_ignored = _NOT_OBEYED.fullmatch(name) and not tag.is_end
            cursor.skip(tag.length, Reason.UNSUPPORTED if is_ignored else Reason.MARKUP)
        self._is_ssml |= name == "speak"
        self._blocks.is_in_xml |= name in ("speak", "voice")
        if name == "break" and not tag.is_end:
            self._pause(tag.attributes)
        elif name == "voice" and not tag.is_empty:
            self._change_voice(tag)
            prose.leave_gap()
        elif name in ("spell", "say-as"):
            prose.spell(spells)
        elif name in _BLOCK_TAGS:
            prose.end_block(_BLOCK_TAGS[name])
        elif name in ("td", "th") and not tag.is_end:
            prose.separate(", ")
        elif name not in _JOINING_TAGS or (name == "sub" and is_after_figure and not tag.is_end):
            prose.leave_gap()

    def _read_comment(self, tag: Tag) -> bool:
        """Also a tag that is too long to parse, as an image's is with its data inside."""
        cursor, is_comment = self._cursor, tag.name == COMMENT
        spans_blocks = is_comment and self._is_line_empty
        closer = closer_of(tag.name, "<!--" if spans_blocks else r"<!--|\n\n")
        is_data = not is_comment and _UNBROKEN.search(cursor.ahead()) is not None
        if not cursor.closes(tag.length, closer, may_wait=is_data):
            return False
        cursor.skip_past(tag.length, closer, Reason.COMMENT if is_comment else Reason.MARKUP)
        self._prose.leave_gap()
        self._start_afresh()
        return True

    def _read_hidden(self, tag: Tag) -> None:
        cursor, name = self._cursor, tag.name
        reason = HIDDEN.get(name) or HIDDEN_DETAILS[tag.attributes["type"]]
        after = cursor.ahead(_UNFINISHED_ELEMENT)[tag.length :]
        is_data = reason is Reason.TOOL_CALL and (
            _DATA.match(after) or name in ("details", CHANNEL_CALL)
        )
        is_in_sentence = _BEFORE_MENTION.search(cursor.behind(3)) and _AFTER_MENTION.match(after)
        if is_in_sentence and not (is_data or tag.attributes or tag.is_empty):
            self._say_name(tag)
            return
        opens_reply = reason is Reason.REASONING and not has_speech(self._prose.recent)
        # Verse is set in <pre> too.
        may_hide = not (tag.is_end or tag.is_empty) and (name != "pre" or "<code" in after[:9])
        if opens_reply:
            closer = closer_of(name)
        elif is_data and cursor.is_live:
            closer = closer_of(name, f"<{name}>|{_WORDS_AFTER_DATA}")
        else:
            closer = closer_of(name, f"<{name}>")
        if may_hide and cursor.closes(tag.length, closer, may_wait=opens_reply or bool(is_data)):
            cursor.skip_past(tag.length, closer, reason)
        else:
            cursor.skip(tag.length)
        self._prose.leave_gap()

    def _read_raised(self, tag: Tag) -> None:
        """A `<sup>` holds a power, a note's number, or the end of a word such as "1st"."""
        cursor, prose = self._cursor, self._prose
        text, kind = cursor.ahead(_UNFINISHED_RAISED), Raised.APART
        before = prose.recent[-40:].rstrip() + " " * cursor.behind(1).isspace()
        if found := _RAISED_TEXT.match(text):
            after = text[found.end() : found.end() + 2]
            kind = judge_raised("" if self._is_line_empty else before, found[1].strip(), after)
        if found and kind is Raised.POWER:
            power = say_tex(f"{{}}^{{{found[1]}}}", is_english(prose.recent))
            self._write_apart(found.end(), power)
        elif found and kind is Raised.NOTE:
            cursor.skip(found.end(), Reason.NOTE)
            prose.leave_gap()
        elif kind is Raised.CENTS and not before.endswith("."):
            prose.write(cursor.replace(tag.length, "."))
        else:
            cursor.skip(tag.length)
            if kind is Raised.APART:
                prose.leave_gap()

    def _substitute(self, tag: Tag) -> None:
        cursor = self._cursor
        if not (alias := tag.attributes.get("alias")):
            raise DirectionError('it needs an alias, as in <sub alias="what to say">')
        text = cursor.ahead(_UNFINISHED_SUB, tag.length + MAX_MARK_LENGTH)
        if not (end := _END_OF_SUB.search(text, tag.length)):
            raise DirectionError(f"no </sub> follows within {MAX_MARK_LENGTH} characters")
        start, stop = (tag.length, end.start()) if end.start() > tag.length else (0, end.end())
        cursor.skip(start, Reason.DIRECTION)
        self._prose.write(cursor.replace(stop - start, alias, Reason.DIRECTION))
        cursor.skip(end.end() - stop, Reason.DIRECTION)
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
    is_behind = False

    def __init__(self, prose: Prose) -> None:
        self.descriptions: list[str] = []
        self.voices: list[str] = []
        self.omissions: list[Omission] = []
        self._prose = prose
        self._is_line_blank = False

    def expect_no_more(self) -> None: ...

    def hurry(self) -> None: ...

    def read_on(self) -> None: ...

    def feed(self, text: Traced, is_last: bool, is_cut: bool = False) -> None:
        for line in re.finditer(r".*\n|.+", text.text):
            self._prose.write(text[line.start() : line.end()])
            self._is_line_blank &= line[0].isspace()
            if line[0].endswith("\n"):
                if self._is_line_blank:
                    self._prose.join(Joint(Hold.LOOSE))
                self._is_line_blank = True
