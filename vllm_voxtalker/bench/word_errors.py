"""Counts a transcript's errors against a text."""

import unicodedata

import regex
from rapidfuzz.distance import Levenshtein

_UNIT = regex.compile(r"\p{Han}|[^\W\p{Han}]+")


def units_of(text: str) -> list[str]:
    """Words, or characters in Chinese, without case or punctuation."""
    return _UNIT.findall(regex.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold()))


def count_errors(text: str, transcript: str) -> int:
    """The fewest insertions, deletions and substitutions of units."""
    return Levenshtein.distance(units_of(text), units_of(transcript))
