"""Telling the user what is not said, and where it stands."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from vllm_voxtalker.client.outcome import tell
from vllm_voxtalker.text.omissions import Omission, Reason
from vllm_voxtalker.text.words import ALONE

LARGE_WORDS = 25
_FEW_WORDS = 5  # from here on, an omission is also large if the text is short
_MOST_WARNINGS = 10
_OPENING_LENGTH = 50
_EXPECTED = Reason.DESCRIPTION, Reason.LINK, Reason.MARKUP  # in a short text too

_WORD = regex.compile(rf"[{ALONE}]|[\p{{L}}\p{{N}}][^\s{ALONE}]*")


class LeftOut(NamedTuple):
    place: str
    reason: Reason
    words: int
    opening: str

    @classmethod
    def of(cls, place: str, reason: Reason, text: str) -> "LeftOut":
        line = " ".join(text.split())
        opening = line[:_OPENING_LENGTH] + "..." * (len(line) > _OPENING_LENGTH)
        return cls(place, reason, count_words(line), opening)

    def __str__(self) -> str:
        return f"{self.place}: {_words(self.words)} left out ({self.reason}): {self.opening!r}"


def count_words(text: str) -> int:
    """Chinese and Japanese go by character."""
    return len(_WORD.findall(text))


def locate(
    omissions: Iterable[Omission], content: str, source: str, line: int = 1
) -> Iterator[LeftOut]:
    """Those that hold words. `content` starts on that line of `source`."""
    counted = 0
    for (start, end), reason in sorted(omissions):
        text = content[start:end]
        start += len(text) - len(text.lstrip())
        line, counted = line + content.count("\n", counted, start), max(counted, start)
        each = LeftOut.of(f"{source}, line {line}", reason, text)
        if each.words and reason is not Reason.DIRECTION:
            yield each


def warn_of_large(left_out: Sequence[LeftOut], said: Iterable[str]) -> None:
    if not left_out:
        return
    large_here = min(LARGE_WORDS, max(_FEW_WORDS, sum(map(count_words, said)) // 4))
    large = [
        each
        for each in left_out
        if each.words >= (LARGE_WORDS if each.reason in _EXPECTED else large_here)
        and each.reason is not Reason.NOT_CHOSEN
    ]
    for each in sorted(large, key=lambda each: -each.words)[:_MOST_WARNINGS]:
        tell(f"Warning: {each}")
    if len(large) > _MOST_WARNINGS:
        more = len(large) - _MOST_WARNINGS
        tell(f"Warning: There are {more} more large omissions. --dry-run lists them all.")


def tell_total(left_out: Iterable[LeftOut]) -> None:
    counts: Counter[Reason] = Counter()
    for each in left_out:
        counts[each.reason] += each.words
    reasons = ", ".join(f"{reason} {count}" for reason, count in counts.most_common())
    tell(f"Left out: {_words(counts.total())}" + (f" ({reasons})." if reasons else "."))


def _words(count: int) -> str:
    return f"{count} word{'s' * (count != 1)}"
