"""Applying a lexicon or the normaliser to prose of which more may come."""

from collections.abc import Callable, Iterable
from itertools import takewhile

from vllm_voxtalker.text.edits import EDIT_CONTEXT, Edit
from vllm_voxtalker.text.tracing import Traced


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
