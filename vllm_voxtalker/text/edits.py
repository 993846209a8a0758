"""Making a lexicon's or the normaliser's replacements, and what they must leave alone."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

import regex

from vllm_voxtalker.text.tracing import Traced

# How far a finder of edits looks back. A live reader keeps this much before its `start`.
EDIT_CONTEXT = 200
# The most characters between a pair of braces.
MAX_PHONEMES_LENGTH = 200

_BRACES = rf"\{{[^{{}}\n]{{0,{MAX_PHONEMES_LENGTH}}}+"
_TAG = r"\[[A-Za-z][A-Za-z0-9_:.-]{0,31}+"
# The makers' `{phonemes}` and `[tags]`, and those that a text ends in the middle of.
INTACT = rf"{_BRACES}\}}|{_TAG}\]"
UNFINISHED = rf"(?:{_BRACES}|{_TAG}|\[)\Z"
# Braces hold one word from the moment they open, so that more text never changes a cut.
BRACES = regex.compile(rf"{_BRACES}(?:\}}|\Z)")


class Edit(NamedTuple):
    """`text[start:end]` is said as `replacement`."""

    start: int
    end: int
    replacement: str


class Rewriter:
    """Makes edits once they are final, and keeps the spans.

    Attributes:
        held: Text that may be part of a phrase or a figure that is not complete.
    """

    def __init__(
        self, find_edits: Callable[[str, int], Iterable[Edit]], settled: Callable[[str, int], int]
    ) -> None:
        self._find_edits, self._settled = find_edits, settled
        self._before = ""
        self.held = Traced()

    def feed(self, more: Traced, is_last: bool) -> Traced:
        """No edit reaches past text that `is_last`, though other text may follow."""
        self.held.extend(more)
        text, start = self._before + self.held.text, len(self._before)
        end = len(text) if is_last else self._settled(text, start)
        done, self.held = self.held[: end - start], self.held[end - start :]
        self._before = (text[:end] + "\n" * is_last)[-EDIT_CONTEXT:]
        if not done:
            return done
        edits = takewhile(lambda edit: edit.start < end, self._find_edits(text, start))
        return done.edited((at - start, to - start, words) for at, to, words in edits)
