"""Chinese figures. The grammar sees a few characters on each side, such as a measure word."""

from collections.abc import Iterator

import regex
from rapidfuzz.distance import Postfix

from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.pronunciation.figures.grammars import read

FIGURE = regex.compile(
    r"(?<![A-Za-z\d_@]|[A-Za-z\d][-.,:/=])"
    r"(?P<figure>(?:(?<![A-Za-z\d%])[-+])?\p{Sc}?\d(?:\d|[%％]?[-.,:/~～–]\p{Sc}?\d){0,23}+"
    r"(?: ?(?:[%％‰℃℉]|°[CF]?|[A-Za-z]{1,4}+[²³]?(?:/[a-z]{1,3}+)?(?![A-Za-z\d])))?)"
    r"(?![A-Za-z\d_@]|[-.,:/][A-Za-z\d])"
    r"(?P<after> ?\p{Han}{1,4}(?:/\p{Han}{1,2})?)?"
)
_BEFORE = regex.compile(r"(?r)(?P<words>\p{Han}{0,4}) ?")
# Unless its year comes first, the order of a date is unknown.
_FOREIGN_DATE = regex.compile(r"\d{1,2}([-/.])\d{1,2}\1\d")
_FRACTION = regex.compile(r"(\d+)/(\d+)")
_NO_CENTS = regex.compile(r"\.00$")
_PERCENT_RANGE = regex.compile(r"^([\d.]+)%?[-~～–]([\d.]+%)$")


def find_edits(match: regex.Match[str]) -> Iterator[Edit]:
    text, (start, end) = match.string, match.span()
    before = _BEFORE.match(text, max(0, start - 5), start)["words"]
    figure, after = match["figure"], (match["after"] or "").lstrip()
    parts = _FRACTION.fullmatch(figure)
    if _FOREIGN_DATE.match(figure) or (parts and int(parts[1]) >= int(parts[2])):  # as in 24/7
        return
    if figure == "2" and (before.endswith("第") or (before.endswith("月") and after[:1] == "日")):
        words = "二" + after
    elif figure == "2" and after.startswith("点"):
        words = "两" + after
    else:
        figure = _NO_CENTS.sub("", _PERCENT_RANGE.sub(r"\1%到\2", figure))
        words = read("zh", before + figure + after)
        # The grammar takes the dash of a score or of a span of years for "minus".
        if not words.startswith(before) or words.count("减") > (before + after).count("减"):
            return
        words = words[len(before) :]
    kept = min(Postfix.similarity(words, match[0]), len(words) - 1)
    yield Edit(start, end - kept, words[: len(words) - kept])
