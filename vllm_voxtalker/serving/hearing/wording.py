"""A piece's words twice over: as the model says them, and as the caller wrote them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.text.script import Piece
from vllm_voxtalker.text.words import split_words
from vllm_voxtalker.workers.listener.estimate import weigh
from vllm_voxtalker.workers.listener.heard import Span
from vllm_voxtalker.workers.listener.spelling import is_tag

_SURROGATE = regex.compile(r"\p{Cs}")  # no JSON can hold one


@dataclass(frozen=True)
class TimedWord:
    """A word of the caller's text, and when it is said, in seconds."""

    word: str
    start: float
    end: float


class _Written(NamedTuple):
    """The caller's text for the spoken words from `first` to `last`, both included."""

    text: str
    first: int
    last: int


class Wording:
    """The two differ by markup, a lexicon and normalising: "$5" is said as "five dollars"."""

    def __init__(self, piece: Piece, reader: Reader) -> None:
        words = piece.words()
        self.spoken = [word.text for word in words]
        spans: list[list[int]] = []
        for index, (text, start, end) in enumerate(words):
            if spans and start < spans[-1][1]:
                spans[-1][1], spans[-1][3] = max(end, spans[-1][1]), index
            elif start < end and not is_tag(text):
                spans.append([start, end, index, index])
        self._written = [
            _Written(_source(reader, start, end), first, last) for start, end, first, last in spans
        ]
        self.span = (spans[0][0], spans[-1][1]) if spans else piece.span
        self.text = _source(reader, *self.span)

    def written_at(self, index: int) -> str:
        """The caller's word for a spoken one, or the nearest that there is."""
        later = (written.text for written in self._written if written.last >= index)
        return next(later, self._written[-1].text if self._written else self.text)

    def timed(self, times: Sequence[Span], after: int = 0) -> Iterator[TimedWord]:
        """`times` are those of the first spoken words, or of all.

        A replacement may be cut between two pieces. It belongs to the first, so what starts before
        `after` in the caller's text is left out.
        """
        for text, first, last in self._written[self.span[0] < after :]:
            if first >= len(times):
                return
            start, end = times[first].start, times[min(last, len(times) - 1)].end
            # A lexicon may replace a whole phrase.
            words = [text] if text.isascii() and text.isalnum() else _words_of(text)
            weights = [0, *accumulate(map(weigh, words))]
            edges = pairwise(start + (end - start) * weight / weights[-1] for weight in weights)
            yield from (TimedWord(word, *span) for word, span in zip(words, edges, strict=True))


def _words_of(text: str) -> list[str]:
    return [text] if "{" in text else [word.strip() for word in split_words(text)] or [text]


def _source(reader: Reader, start: int, end: int) -> str:
    return _SURROGATE.sub("\ufffd", reader.source(start, end))
