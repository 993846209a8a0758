"""Counts a transcript's errors against a text."""

import unicodedata

import regex
from rapidfuzz.distance import Levenshtein

from vllm_voxtalker.text.words import split_words


def units_of(text: str) -> list[str]:
    """Words, or characters in Chinese and Japanese, without case or punctuation."""
    text = regex.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold())
    return [word.strip() for word in split_words(regex.sub(r"\W", " ", text))]


def count_errors(text: str, transcript: str) -> int:
    """The fewest insertions, deletions and substitutions of units."""
    return Levenshtein.distance(units_of(text), units_of(transcript))
