"""What a text is read as: pieces to say, and pauses between them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.splitting import split_text
from vllm_voxtalker.text.tracing import Traced
from vllm_voxtalker.text.words import WRITTEN_WORD


class Word(NamedTuple):
    """A word as the model gets it, and its span in the caller's text, in code points.

    The words of one replacement, such as "forty two" for "42", all have the span of what they
    replace. Chinese and Japanese go by character.
    """

    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Piece:
    """Text for one request to the engine. With no `voice`, it has the request's own."""

    text: str
    voice: str | None
    source: Traced = field(repr=False, compare=False)

    @property
    def span(self) -> tuple[int, int]:
        return self.source.starts[0], self.source.ends[-1]

    def split(self, max_words: int) -> list["Piece"]:
        """This piece as smaller ones."""
        pieces, start = [], 0
        for text in split_text(self.text, max_words):
            start = self.text.index(text, start)
            pieces.append(Piece(text, self.voice, self.source[start : start + len(text)]))
            start += len(text)
        return pieces

    def words(self) -> list[Word]:
        return [
            self._place(word) for word in WRITTEN_WORD.finditer(self.text) if has_speech(word[0])
        ]

    def _place(self, word: regex.Match[str]) -> Word:
        """Punctuation is in a word's span only where it touches the word in the source too."""
        starts, ends = self.source.starts, self.source.ends
        letters = [at for at in range(*word.span()) if self.text[at].isalnum()]
        first, last = letters[0], letters[-1]
        while first > word.start() and ends[first - 1] >= starts[first]:
            first -= 1
        while last + 1 < word.end() and ends[last] >= starts[last + 1]:
            last += 1
        return Word(word[0], starts[first], ends[last])


class Pause(NamedTuple):
    """Silence. The text asked for an exact one; any other fits a heading, a paragraph or such."""

    seconds: float
    is_exact: bool = False


LINE_PAUSE = Pause(0.25)
PARAGRAPH_PAUSE = Pause(0.5)
HEADING_PAUSE = Pause(0.7)
RULE_PAUSE = Pause(1.0)
NOTHING_TO_SAY = Pause(0.3)
