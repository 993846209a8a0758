"""Words as Whisper would write them, and which of its tokens belong to each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import regex

from vllm_voxtalker.text.words import ALONE, SPOKEN

_UNSPACED = regex.compile(rf"[{ALONE}ー、。，！？：；]")
# Whisper seldom writes these. Without the bar, no text can spell one of its special tokens.
_UNWRITTEN = regex.compile(r"""["“”„«»「」『』《》()（）\[\]{}*_|<>\s\p{Cc}\p{Cs}]|^['‘]""")
# Whisper spells these scripts byte by byte, so its likelihoods say little about their words.
_ILLEGIBLE = regex.compile(r"[\p{Lao}\p{Myanmar}\p{Khmer}]")
_TAG = regex.compile(r"\[[A-Za-z][\w:.-]*\]")
_PHONEMES = regex.compile(r"\{[^{}]*\}")


class Spelling(NamedTuple):
    """A text's tokens.

    Attributes:
        words: As they were given.
        places: Each token's start, counted in words: 2.0 starts the third, and 2.5 is within it.
        is_spoken: For each token, unless it is punctuation.
    """

    words: Sequence[str]
    ids: list[int]
    places: list[float]
    is_spoken: list[bool]


def spell(words: Sequence[str], tokenizer: Any) -> Spelling:
    """The text is cut into tokens whole, so that one token may hold several Chinese characters."""
    is_shouted = "".join(words).isupper()
    text, places = "", []
    for index, word in enumerate(words):
        word = _TAG.sub("", word)
        word = _PHONEMES.sub(lambda found: regex.sub(r"\d", "", found[0].lower()), word)
        word = _UNWRITTEN.sub("", word.replace("’", "'"))
        if word and not (is_unspaced(word) or is_unspaced(text[-1:])):
            word = " " + word
        text += word.lower() if is_shouted else word
        places += [index + at / len(word) for at in range(len(word))]
    tokens = tokenizer.encode(text, add_special_tokens=False)
    spans = [(min(start, len(text) - 1), end) for start, end in tokens.offsets]
    # A token's span may leave out its space.
    starts = [start - (start > 0 and text[start - 1] == " ") for start, _ in spans]
    is_spoken = [SPOKEN.search(text, *span) is not None for span in spans]
    return Spelling(words, tokens.ids, [places[start] for start in starts], is_spoken)


def is_legible(text: str) -> bool:
    """Whether Whisper can check speech against it."""
    return _ILLEGIBLE.search(text) is None


def is_unspaced(word: str) -> bool:
    return _UNSPACED.match(word) is not None


def is_tag(word: str) -> bool:
    """Such as `[laughing]`, which is a sound and no word."""
    return "[" in word and not SPOKEN.search(_TAG.sub("", word))


def is_phonetic(word: str) -> bool:
    return _PHONEMES.search(word) is not None
