"""How long text takes to say, in any script.

The unit is a tenth of an English word, about 40 ms. The weights are estimates from usual speaking
rates. A word between spaces counts as at least one word, and for more if its characters add up so.
"""

from dataclasses import dataclass
from functools import lru_cache

import regex

WORD = 10

_WEIGHTS = (
    (regex.compile(r"\s"), 0),
    (regex.compile(r"[\p{Han}\p{Nd}]"), 6),
    (regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}ー]"), 4),
    (regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"), 2),
)
_SPOKEN = regex.compile(r"[\p{L}\p{M}\p{N}]")


@dataclass(frozen=True)
class Stretch:
    """Text, with the weight of each of its prefixes: `size[i]` is that of `text[:i]`.

    `size` counts punctuation too, so that it bounds a piece. `spoken` does not, so that a row of
    dashes can't make a tiny piece look long enough.
    """

    text: str
    size: list[int]
    spoken: list[int]


def weigh_stretch(text: str, start: int, limit: int) -> Stretch:
    """Weigh `text` from `start`, to its end or to the first character that passes `limit`."""
    size, spoken = [0], [0]
    size_before = spoken_before = word_size = word_spoken = floor = 0
    for index in range(start, len(text)):
        weight, is_spoken = _weigh_character(text[index])
        if weight == 0:
            size_before, spoken_before = size[-1], spoken[-1]
            word_size = word_spoken = floor = 0
        word_size += weight
        if is_spoken:
            word_spoken += weight
            floor = WORD
        size.append(size_before + (word_size if word_size > floor else floor))
        spoken.append(spoken_before + (word_spoken if word_spoken > floor else floor))
        if size[-1] > limit:
            break
    return Stretch(text[start : start + len(size) - 1], size, spoken)


@lru_cache(maxsize=1 << 14)
def _weigh_character(character: str) -> tuple[int, bool]:
    weight = next((weight for script, weight in _WEIGHTS if script.match(character)), 1)
    return weight, _SPOKEN.match(character) is not None
