"""Cutting text that is still being written."""

from typing import Literal

from vllm_voxtalker.text.boundaries import Break, find_pauses
from vllm_voxtalker.text.cleaning import (
    MAX_MARKS,
    clean_text,
    clean_unfinished,
    may_become_description,
    split_description,
)
from vllm_voxtalker.text.splitting import PieceSize, choose_cut, split_text, take_piece
from vllm_voxtalker.text.weighing import weigh_stretch

Granularity = Literal["none", "sentence", "clause"]


class LiveSplitter:
    """Takes one utterance in raw fragments, and gives clean pieces as each is finished.

    The pieces don't depend on where the fragments were cut, because each is chosen from text that
    later fragments can't change. A sentence too short to stand alone waits for the next one.

    Attributes:
        description: The utterance's leading `(description)`, which is in no piece. It is final
            by the time the first piece is returned.
    """

    def __init__(self, granularity: Granularity, max_words: int) -> None:
        self.description: str | None = None
        self._granularity = granularity
        self._max_words = max_words
        self._size = PieceSize(max_words)
        self._text = ""
        self._at_opening = True

    @property
    def pending(self) -> int:
        """How many characters are held. Only with granularity `none` can this grow without end."""
        return len(self._text)

    def feed(self, fragment: str) -> list[str]:
        if self._granularity == "none":
            self._text += fragment
            return []
        text = self._text = clean_unfinished(self._text + fragment)
        if self._at_opening:
            if may_become_description(text):
                return []
            self._at_opening = False
            self.description, text = split_description(text)
        pieces = []
        start = 0
        while (length := self._finished_length(text, start)) is not None:
            piece, start = take_piece(text, start, length)
            if piece:
                pieces.append(piece)
        self._text = text[start:]
        return pieces

    def flush(self) -> list[str]:
        """End the utterance, and return what is left of it, however short."""
        text, self._text = clean_text(self._text), ""
        if self._at_opening:
            self._at_opening = False
            self.description, text = split_description(text)
        return list(split_text(text, self._max_words))

    def _finished_length(self, text: str, start: int) -> int | None:
        size = self._size
        stretch = weigh_stretch(text, start, size.horizon)
        if stretch.spoken[-1] >= size.least:
            weakest = Break.CLAUSE if self._granularity == "clause" else Break.SENTENCE
            for cut, kind in find_pauses(stretch.text).items():
                fits = stretch.spoken[cut] >= size.least and stretch.size[cut] <= size.most
                if kind >= weakest and fits:
                    return cut
        # Accents that are yet to come can still change the last characters, and so their weight.
        if len(text) - start - len(stretch.text) > MAX_MARKS + 2:
            return choose_cut(stretch, size)
        return None
