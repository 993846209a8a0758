"""A book as texts, and each text as passages that are said apart from one another."""

from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_voxtalker.audio.write.packets import Tags


class Gap(NamedTuple):
    """Silence: `seconds` that the text asks for, or so many times the pause between paragraphs."""

    pauses: float = 0
    seconds: float | None = None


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
    released_key: str | None = None  # of its speech, if release 0.1.0 made that


@dataclass(frozen=True)
class Text:
    name: str  # of its audio file, without the extension
    source: str  # for messages
    passages: tuple[Passage, ...]
    description: str | None = None
    closing_seconds: float = 0  # a stated pause after the last passage
    tags: Tags = field(default_factory=Tags)
    content: str = ""  # of a text file

    def place_of(self, passage: Passage) -> str:
        """For messages."""
        line = f", line {passage.cue.line}" if passage.cue else ""
        return f"{self.source}{line}, at {passage.written[:40]!r}"
