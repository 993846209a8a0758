"""A manuscript as texts, and each text as passages that are said apart from one another.

Markup is read by the reader that the server uses. Passages then hold none.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.client.left_out import LeftOut, locate
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.prose import GLUE
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.text.script import PARAGRAPH_PAUSE, Pause, Piece
from vllm_voxtalker.text.tracing import Traced

# A server's piece, by default. So a passage is one take, and its times suit a subtitle.
PASSAGE_WORDS = 30
ANY_WORDS = 1 << 16  # for passages that end only where there is a pause or another voice

_END_OF_ALIAS = re.compile(r"</sub\s*>", re.IGNORECASE)
_NUMBER = re.compile(rf"(?<!\d)\d+[.)]{GLUE}")
_TAG = re.compile(r"<[^<>]*>")


class Gap(NamedTuple):
    """Silence: `seconds` that the text asks for, or so many times the pause between paragraphs."""

    pauses: float = 0
    seconds: float | None = None

    def length(self, pause: float) -> float:
        return self.pauses * pause if self.seconds is None else self.seconds


class CueTimes(NamedTuple):
    """When a subtitle is shown, in seconds from the start of its text, and its line in the file."""

    start: float
    end: float
    line: int


@dataclass(frozen=True, slots=True)
class Passage:
    text: str  # to say, with no markup left
    written: str  # the author's own words
    gap: Gap = field(default_factory=Gap)  # before it
    voice: str | None = None  # if not the book's own
    chapter: str | None = None  # the title of one that starts here
    cue: CueTimes | None = None
    span: tuple[int, int] = (0, 0)  # in its text's `content`
    aliases: tuple[Edit, ...] = ()  # where `text` has one, and what is written there
    numbers: tuple[tuple[int, int], ...] = ()  # where `text` has those of a list's items
    is_heading: bool = False
    released_key: str | None = None  # of its speech, if release 0.1.0 made that


@dataclass(frozen=True)
class Text:
    name: str  # of its audio file, without the extension
    source: str  # for messages
    passages: tuple[Passage, ...]
    description: str | None = None
    closing_seconds: float = 0  # a stated pause after the last passage
    tags: Tags = field(default_factory=Tags)
    cover_file: Path | None = None  # the picture or the EPUB that its cover is from
    content: str = ""  # of a text file
    left_out: tuple[LeftOut, ...] = ()

    def place_of(self, passage: Passage) -> str:
        """For messages."""
        line = f", line {passage.cue.line}" if passage.cue else ""
        return f"{self.source}{line}, at {passage.written[:40]!r}"


def read_whole(reader: Reader, content: str, max_words: int, source: str, line: int = 1) -> Text:
    """`reader` has been given `content`, which starts on that line of `source`."""
    passages, closing = passages_of(reader.read(lambda _: max_words), content)
    left_out = tuple(locate(reader.omissions, content, source, line))
    return Text(
        "", source, tuple(passages), reader.description, closing, content=content, left_out=left_out
    )


def passages_of(script: Iterable[Piece | Pause], content: str = "") -> tuple[list[Passage], float]:
    """With the seconds of a stated pause after the last."""
    passages, pause = [], None
    has_aliases = _END_OF_ALIAS.search(content) is not None
    for part in script:
        if isinstance(part, Pause):
            pause = part
            continue
        aliases = tuple(_aliases(part.source, content)) if has_aliases else ()
        is_stop_added = part.source.starts[-1] == part.source.ends[-1]
        written = part.text[:-1] if is_stop_added else part.text
        for start, end, words in reversed(aliases):
            written = written[:start] + words + written[end:]
        numbers = tuple(number.span() for number in _NUMBER.finditer(part.source.text))
        places = part.span, aliases, numbers
        passages.append(
            Passage(part.text, written, _gap_of(pause), part.voice, None, None, *places)
        )
        pause = None
    return passages, _gap_of(pause).seconds or 0


def _gap_of(pause: Pause | None) -> Gap:
    if pause is None:
        return Gap()
    if pause.is_exact:
        return Gap(seconds=pause.seconds)
    return Gap(pause.seconds / PARAGRAPH_PAUSE.seconds)


def _aliases(said: Traced, content: str) -> Iterator[Edit]:
    at = 0
    for (start, end), run in groupby(zip(said.starts, said.ends, strict=True)):
        first, at = at, at + len(list(run))
        if _END_OF_ALIAS.match(content, end):
            words = " ".join(clean_text(html.unescape(_TAG.sub("", content[start:end]))).split())
            if has_speech(words) and words != said.text[first:at]:
                yield Edit(first, at, words)
