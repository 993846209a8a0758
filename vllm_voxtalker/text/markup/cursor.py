"""A place in a text of which more may come.

The place moves on only by `take`, `replace`, `skip` and `skip_past`. The first two give text to
say, and the others note an omission. So no letter or digit is passed unseen.
"""

import math
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.markup.commonmark import MAX_MARK_LENGTH
from vllm_voxtalker.text.omissions import Omission, Reason
from vllm_voxtalker.text.tracing import Traced

# The most of a block that is kept, in case it never closes, while its text is still being written.
MAX_KEPT = 1 << 15
# How much is kept behind the place. No pattern given to `closes` or `skip_past` may match more.
_BEHIND = 128


class UndecidedError(Exception):
    """What stands at the cursor depends on text that has yet to come."""


@dataclass(slots=True)
class _Search:
    """`tail` is the end of what has been searched. Places count from the start of the text."""

    closer: re.Pattern[str]
    may_wait: bool
    start: int
    end: int
    tail: str = ""


@dataclass(slots=True)
class _Skip:
    closer: re.Pattern[str]
    reason: Reason
    start: int
    has_speech: bool = False


class Cursor:
    """Whoever reads it looks first and acts after, so that being undecided changes nothing.

    Attributes:
        at: The place in `text`, which starts with a newline.
        passed: How many characters have been dropped from the start of `text`.
        is_live: Speech starts before the text's end is known.
        is_written: The writer has finished, so all of the text is in memory already.
        is_whole: `text` reaches a cut or the text's end.
    """

    def __init__(self, is_live: bool) -> None:
        self._traced = Traced.standing_for("\n", 0, 0)
        # What a search has passed over waits here, and then comes into `text` a little at a time.
        self._queue: deque[Traced] = deque()
        self._search: _Search | None = None
        self._skip: _Skip | None = None
        # For each closer, how far its last search went and what it found. So none is repeated.
        self._found: dict[re.Pattern[str], tuple[float, bool]] = {}
        self._is_cut = self._is_last = False
        self.omissions: list[Omission] = []
        self.text = self._traced.text
        self.at = 1
        self.passed = 0
        self.is_live = is_live
        self.is_written = self.is_whole = False

    @property
    def held(self) -> str:
        return "" if self._skip or self._search else self.text[self.at :]

    @property
    def is_behind(self) -> bool:
        """Whether `refill` has more to give."""
        return bool(self._queue) and not self._search

    @property
    def place(self) -> int:
        """The offset in the caller's own text."""
        return self._traced.starts[self.at]

    def add(self, text: Traced, is_last: bool, is_cut: bool) -> None:
        self._is_last, self._is_cut = is_last, is_cut
        if self._search:
            self._search_on(text.text)
        if self._queue and len(self._queue[-1]) < _BEHIND:
            self._queue[-1].extend(text)
        else:
            self._queue.append(text)

    def refill(self) -> None:
        if not self.is_behind:
            return
        if (spare := self.at - _BEHIND) > _BEHIND:
            self._traced = self._traced[spare:]
            self.at -= spare
            self.passed += spare
        self._traced.extend(self._queue.popleft())
        self.text = self._traced.text
        self.is_whole = (self._is_last or self._is_cut) and not self._queue

    def has_more(self) -> bool:
        if skip := self._skip:
            if closing := skip.closer.search(self.text, self.at):
                self._end_skip(closing.end())
            elif self.is_whole and self._is_last:
                self._end_skip(len(self.text))
            else:
                self._skip_to(max(self.at, len(self.text) - _BEHIND))
        return self.at < len(self.text) and not (self._skip or self._search)

    def ahead(self, undecided: re.Pattern[str] | None = None, limit: int = MAX_MARK_LENGTH) -> str:
        """The next characters. Raises `UndecidedError` if there may be more, and that matters."""
        text = self.text[self.at : self.at + limit]
        if undecided and len(text) < limit and not self.is_whole and undecided.fullmatch(text):
            raise UndecidedError
        return text

    def behind(self, limit: int = _BEHIND) -> str:
        return self.text[max(self.at - limit, 0) : self.at]

    def closes(self, opener_length: int, closer: re.Pattern[str], may_wait: bool = False) -> bool:
        """Whether `closer` matches after the opener, and not by its group `never`.

        In live text it must come within `MAX_MARK_LENGTH`, unless speech `may_wait` for it.
        """
        if self.is_live and not may_wait:
            text = self.ahead()
            is_short = len(text) < MAX_MARK_LENGTH
            ending = "\n" * (is_short and self.is_whole and self._is_last)
            closing = closer.search(text + ending, opener_length)
            if not closing and is_short and not self.is_whole:
                raise UndecidedError
            return closing is not None and closing.lastgroup != "never"
        start = self.passed + self.at + opener_length
        if start > self._found.get(closer, (-1, False))[0]:
            self._search = _Search(closer, may_wait, start, start)
            self._search_on(self.text[self.at + opener_length :], self._queue)
            if self._search:
                raise UndecidedError
        return self._found[closer][1]

    def take(self, length: int) -> Traced:
        self.at += length
        return self._traced[self.at - length : self.at]

    def replace(self, length: int, text: str, reason: Reason = Reason.MARKUP) -> Traced:
        """`text`, to be said for the next characters. They are an omission if it has no words."""
        said = self._traced.replacing(self.at, self.at + length, text)
        if has_speech(text):
            self.at += length
        else:
            self.skip(length, reason)
        return said

    def skip(self, length: int, reason: Reason = Reason.MARKUP) -> None:
        self.at += length
        if length and has_speech(self.text[self.at - length : self.at]):
            self._omit(self._traced.starts[self.at - length], reason)

    def skip_past(self, opener_length: int, closer: re.Pattern[str], reason: Reason) -> None:
        """Leave out everything up to the end of the next match, however far off that is."""
        self._skip = _Skip(closer, reason, self.place)
        self._skip_to(self.at + opener_length)

    def _skip_to(self, end: int) -> None:
        assert self._skip
        self._skip.has_speech = self._skip.has_speech or has_speech(self.text[self.at : end])
        self.at = end

    def _end_skip(self, end: int) -> None:
        assert self._skip
        self._skip_to(end)
        if self._skip.has_speech:
            self._omit(self._skip.start, self._skip.reason)
        self._skip = None

    def _omit(self, start: int, reason: Reason) -> None:
        last = self.omissions[-1] if self.omissions else None
        if last and last.reason is reason and last.span[1] >= start:
            start = self.omissions.pop().span[0]
        self.omissions.append(Omission((start, self._traced.ends[self.at - 1]), reason))

    def _search_on(self, text: str, queued: Iterable[Traced] = ()) -> None:
        search = self._search
        assert search
        # A last line closes a block without its newline.
        for more in chain([text], (each.text for each in queued), ["\n" * self._is_last]):
            search.tail, search.end = search.tail[-_BEHIND:] + more, search.end + len(more)
            if closing := search.closer.search(search.tail):
                end = search.end - len(search.tail) + closing.start()
                return self._end_search(end, closing.lastgroup != "never")
        if self._is_last or (self._is_cut and not search.may_wait):
            return self._end_search(math.inf if self._is_last else search.end, False)
        if search.end - search.start > MAX_KEPT and not self.is_written:
            return self._end_search(search.start, search.may_wait)
        return None

    def _end_search(self, end: float, closes: bool) -> None:
        assert self._search
        self._found[self._search.closer], self._search = (end, closes), None
