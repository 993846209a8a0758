"""What raised text is, in a page or in Markdown: a note's mark, a power, or part of a word."""

import re
from enum import Enum, auto

import regex

from vllm_voxtalker.text.cleaning import has_speech

_SIGN = r"(?:\d{1,4}|[a-z]|[ivx]{1,6}|[*†‡§¶]{1,3})"
RAISED_MARK = re.compile(rf"[\[(]?{_SIGN}(?: ?[,–-] ?\d{{1,3}})*[\])]?", re.IGNORECASE)
NOTE_MARK = re.compile(rf"\[{_SIGN}\]|[*†‡§¶↩↑]{{1,3}}", re.IGNORECASE)
# These match the text before a raised one, a tab, and that.
_ENDING = regex.compile(
    r"(?r)(?:(?:\d|\b[IVX]+)\t(?i:st|nde?|rd|th|d|es?|ers?|res?|ère|i?ème|o|a|[tvm]o|h|s)"
    r"|\b\d{1,2}\.\t(?:[oa]s?|er)|\b[Nn]\.?\tos?|\b\p{Lu}\t[rtc]|\b(?:[SD]r|M)\ta|\b[Yy]\te"
    r"|\p{L}\t[a-zé]{2,4}(?<!\t[ivx]+|\be\t.*))$"
)
_CENTS = regex.compile(r"(?r)\p{Sc} ?[\d,]+\.?\t\d\d$")
AFTER_PROSE = regex.compile(
    r"(?r)(?:^|[\p{Terminal_Punctuation}\p{Pf}\"'…—\p{Han}\p{Hira}\p{Kana}\p{Hangul}]"
    r"|\p{L}{3}(?<!\b(?:sin|cos|tan|log|sec|mol|rad|met(?:er|re)s?|inch|feet|miles?)"
    r"|\b(?:inches|foot|yards?|(?:centi|kilo|milli)met(?:er|re)s?|seconds?))"
    r"|\b(?:[ai][fnst]|[bhmw]e|[dgnst]o|[bm]y|o[fnr]|u[ps])"
    r"|\b(?:1\d{3}|20\d\d)(?<!000|1024)|(?<![-+−=/×][^()]{0,20})[)\]])$"
)
_ISOTOPE = re.compile(r"[B-HJ-NP-Z]\b")
# A word has a power if it names a quantity, or stands beside an operator.
_QUANTITY = regex.compile(
    r"(?r)(?:\b(?i:radius|diameter|hypotenuse|velocity|chi|sigma|omega)"
    r"|(?:[=×÷π]| [+*·/−]) ?\p{L}+)\t[-−]?[1-4](?<!\t1)$"
)
_OPERATOR = re.compile(r" ?[=+×÷]")


class Raised(Enum):
    APART = auto()
    CENTS = auto()
    JOINED = auto()  # as in "1st"
    NOTE = auto()
    POWER = auto()


def judge_raised(before: str, words: str, after: str) -> Raised:
    """`before` is the end of its block's text so far. Two characters `after` it are enough."""
    both, is_numerator = f"{before}\t{words}", after.startswith(("/", "⁄"))
    if NOTE_MARK.fullmatch(words):
        return Raised.NOTE
    if _CENTS.search(both):
        return Raised.CENTS
    if not has_speech(words) or (_ENDING.search(both) and not is_numerator):
        return Raised.JOINED
    is_spaced = not before or before[-1].isspace()
    if is_numerator or (is_spaced and _ISOTOPE.match(after)):
        return Raised.APART
    is_term = _QUANTITY.search(both) or (before[-1:].isalnum() and _OPERATOR.match(after))
    opens_word = is_spaced and before.rstrip()[-1:].isalnum() and after[:1].isalnum()
    is_after_prose = AFTER_PROSE.search(before.rstrip()) and not (is_term or opens_word)
    if is_after_prose and RAISED_MARK.fullmatch(words):
        return Raised.NOTE
    is_word = sum(map(str.isalpha, words)) > 1 + ("+" in words) and before.split()[-1:] != ["e"]
    return Raised.APART if is_spaced or words[-1] in "+-−" or is_word else Raised.POWER
