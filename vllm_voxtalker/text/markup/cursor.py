"""A place in a text of which more may come."""

import re

from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH
from vllm_voxtalker.text.tracing import Traced

# How much is kept behind the place. No pattern given to `skip_past` may match more.
_BEHIND = 128


class UndecidedError(Exception):
    """What stands at the cursor depends on text that has yet to come."""


class Cursor:
    """Whoever reads it looks first and acts after, so that being undecided changes nothing.

    Attributes:
        at: The place in `text`, which starts with a newline.
        passed: How many characters have been dropped from the start of `text`.
    """

    def __init__(self) -> None:
        self._traced = Traced.standing_for("\n", 0, 0)
        self._skipping: re.Pattern[str] | None = None
        self.text = self._traced.text
        self.at = 1
        self.passed = 0
        self.is_whole = False

    def extend(self, text: Traced, is_last: bool) -> None:
        if (spare := self.at - _BEHIND) > _BEHIND:
            self._traced = self._traced[spare:]
            self.at -= spare
            self.passed += spare
        self._traced.extend(text)
        self.text, self.is_whole = self._traced.text, is_last

    @property
    def held(self) -> str:
        return "" if self._skipping else self.text[self.at :]

    @property
    def place(self) -> int:
        """The offset in the caller's own text."""
        return self._traced.starts[self.at]

    def has_more(self) -> bool:
        if self._skipping:
            if not (end := self._skipping.search(self.text, self.at)):
                self.at = max(self.at, len(self.text) - _BEHIND)
                return False
            self.at, self._skipping = end.end(), None
        return self.at < len(self.text)

    def ahead(self, undecided: re.Pattern[str] | None = None, limit: int = MAX_MARK_LENGTH) -> str:
        """The next characters. Raises `UndecidedError` if there may be more, and that matters."""
        text = self.text[self.at : self.at + limit]
        if undecided and len(text) < limit and not self.is_whole and undecided.fullmatch(text):
            raise UndecidedError
        return text

    def behind(self, limit: int = _BEHIND) -> str:
        return self.text[max(self.at - limit, 0) : self.at]

    def take(self, length: int) -> Traced:
        self.at += length
        return self._traced[self.at - length : self.at]

    def skip_past(self, end: re.Pattern[str]) -> None:
        """Leave out everything up to the end of the next match, however far off that is."""
        self._skipping = end
