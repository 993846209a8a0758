"""How long text takes to say, in any script.

The unit is a tenth of an English word, about 40 ms. The weights are estimates from usual speaking
rates. A word between spaces counts as at least one word, and for more if its characters add up so.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import regex

from vllm_voxtalker.text.edits import MAX_PHONEMES_LENGTH

WORD = 10
_SYLLABLE = 6

_WEIGHTS = (
    (regex.compile(r"\s"), 0),
    (regex.compile(r"[\p{Han}\p{Nd}]"), _SYLLABLE),
    (regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}ー]"), 4),
    (regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"), 2),
)
_DIGIT = re.compile("[0-9]")
_PINYIN = regex.compile(r"(?r)\b[a-zü]{1,6}")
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
    opening = None
    for index in range(start, len(text)):
        character = text[index]
        weight, is_spoken = _weigh_character(character)
        ends_word = weight == 0
        if character == "{":
            opening = index
        elif opening is not None:
            if (phoneme := _weigh_phoneme(text, opening, index)) is not None:
                weight, ends_word = phoneme, False
            if character in "}\n" or index - opening > MAX_PHONEMES_LENGTH:
                opening = None
        if ends_word:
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


def surely_fits(text: str, start: int, limit: int) -> bool:
    """A quick look, which spares most short English texts their weighing."""
    if len(text) - start > limit or not (rest := text[start:]).isascii() or "{" in rest:
        return False
    size = sum([len(word) if len(word) > WORD else WORD for word in rest.split()])
    return size + (_SYLLABLE - 1) * len(_DIGIT.findall(rest)) <= limit


def _weigh_phoneme(text: str, opening: int, index: int) -> int | None:
    """The weight of a character of `{HH AH0 L OW1}` or `{ni3}`, or None for any other.

    It goes by the characters before it alone, so the braces need not have closed yet.
    """
    previous, character = text[index - 1], text[index]
    follows_phoneme = "A" <= previous <= "Z"
    if "A" <= character <= "Z":
        return 1 if follows_phoneme else 2
    if character == "}" or (character == " " and (follows_phoneme or previous in "012")):
        return 0
    if character in "012" and follows_phoneme:
        return 0
    if character in "12345" and (syllable := _PINYIN.match(text, opening, index)):
        return _SYLLABLE - len(syllable[0])
    return None


@lru_cache(maxsize=1 << 14)
def _weigh_character(character: str) -> tuple[int, bool]:
    weight = next((weight for script, weight in _WEIGHTS if script.match(character)), 1)
    return weight, _SPOKEN.match(character) is not None
