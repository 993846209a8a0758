"""Saying English and Chinese numbers, dates, money and units in words.

Only a figure with a digit in it is ever changed, so a plain sentence can't be. One that is in
another language, or that the grammar can't read, stays as it is written.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import regex

from vllm_voxtalker.text.edits import EDIT_CONTEXT, INTACT, UNFINISHED, Edit
from vllm_voxtalker.text.languages import lean_to_english
from vllm_voxtalker.text.pronunciation.figures import chinese, english
from vllm_voxtalker.text.pronunciation.figures.grammars import UnreadableError, load_grammars

# A figure, and the words that tell its language, end with the sentence or this far from its start.
_LOOKAHEAD = 100
_FIGURE_START = regex.compile(rf"(?<!\d)(?:{english.LEAD})\d")
_STARTS = regex.compile(rf"(?P<intact>{INTACT})|(?={_FIGURE_START.pattern}).")
_LIVE_STARTS = regex.compile(rf"(?P<open>{UNFINISHED})|{_STARTS.pattern}")
_LONGEST_LEAD = 6
_END = r"[.!?][\p{Pe}\p{Pf}\"']{0,3}\s|[。！？\n]"
_SENTENCE_END = regex.compile(_END)
_LAST_SENTENCE_END = regex.compile(f"(?r){_END}")
# A figure in a sum is left to the model with its operator: the dash of "7-2=5" is no range.
_OPERATOR = r"[=＝^*×÷⁰¹²³⁴-⁹¼-¾⅐-⅞]"
_SUM_BEFORE = regex.compile(rf"(?<=\d(?:{_OPERATOR}|\+))")
_SUM_AFTER = regex.compile(rf"{_OPERATOR}|\+\d")
_EQUATION = regex.compile(r"[\d.]+(?:[-–/:][\d.]+)+ ?(?:[=＝]|等于|equals)|(?<== ?)[\d.]+[-–:]\d")
_HAN = regex.compile(r"\p{Han}")
_LATIN_WORD = regex.compile(r"\p{Latin}+")
_NOT_CHINESE = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}円]")


@cache
def has_normaliser() -> bool:
    """For other servers' switches, which their clients turn on without being told to."""
    return find_spec("wetext") is not None


def load_normaliser() -> None:
    """Load the grammars, unless they are loaded. The first call takes most of a second.

    Raises:
        InvalidRequestError: The extra is not installed.
    """
    load_grammars()


def find_edits(text: str, start: int = 0) -> Iterator[Edit]:
    """The edits in clean `text` from `start` on, in order. Each is worked out when it is due."""
    load_grammars()
    for found in _STARTS.finditer(text, start):
        if found.start() < start or found["intact"]:
            continue
        language = _language_at(text, found.start())
        if language and (figure := language.FIGURE.match(text, found.start())):
            start = figure.end()
            if _is_in_sum(figure):
                continue
            with suppress(UnreadableError):
                yield from sorted(language.find_edits(figure))


def settled(text: str, start: int = 0) -> int:
    """The offset before which more text can't change the edits. None of them spans it."""
    tail = range(max(start, len(text) - _LONGEST_LEAD), len(text))
    leads = (at for at in tail if _FIGURE_START.fullmatch(text, at, partial=True))
    lead = next(leads, len(text))
    for found in _LIVE_STARTS.finditer(text, start):
        at = found.start()
        if at > lead:
            break
        if at < start or found["intact"]:
            continue
        if found["open"] or (len(text) - at < _LOOKAHEAD and not _end_after(text, at)):
            return at
        language = _language_at(text, at)
        if language and (figure := language.FIGURE.match(text, at)):
            start = figure.end()
    return max(start, lead)


def _is_in_sum(figure: regex.Match[str]) -> bool:
    text, start = figure.string, figure.start()
    end = figure.end("figure" if figure.re is chinese.FIGURE else 0)
    return bool(
        _SUM_BEFORE.match(text, start)
        or _SUM_AFTER.match(text, end)
        or _EQUATION.match(text, start)
    )


def _end_after(text: str, at: int) -> regex.Match[str] | None:
    """The end of the sentence of the figure at `at`, which the dot of "Dec. 25" is not."""
    lead = _FIGURE_START.match(text, at)
    return _SENTENCE_END.search(text, lead.end() if lead else at, at + _LOOKAHEAD)


def _language_at(text: str, at: int) -> ModuleType | None:
    """The language of the sentence around `at`, or else of the text before it."""
    earliest = max(0, at - EDIT_CONTEXT)
    opening = _LAST_SENTENCE_END.search(text, earliest, at)
    ending = _end_after(text, at)
    end = ending.end() if ending else at + _LOOKAHEAD
    for context in text[opening.end() if opening else earliest : end], text[earliest:at]:
        lean = lean_to_english(context)
        characters = len(_HAN.findall(context))
        if characters and (lean < 0 or characters >= len(_LATIN_WORD.findall(context))):
            return None if _NOT_CHINESE.search(context) else chinese
        if lean:
            return english if lean > 0 else None
    return english
