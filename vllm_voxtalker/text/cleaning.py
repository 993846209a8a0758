"""From text as people type it to text as the model was trained on it."""

import re
import unicodedata

import regex

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.tracing import Traced

# Unicode's own bound for stream-safe text. Normalising takes time quadratic in a run's length.
MAX_MARKS = 30
# A description, and the first word after it, must come within this many characters.
MAX_DESCRIPTION_LENGTH = 1000

_OPENING = ("(", "（")
BRACKET = re.compile("[()（）]")
_SPOKEN = re.compile(r"[^\W_]")
# Controls, surrogates, format characters, variation selectors and replacement characters, but
# not white space or the two joiners.
_HIDDEN = r"[[\p{Cc}\p{Cs}\p{Cf}\p{Variation_Selector}\ufffc-\uffff]--\s]"
_INVISIBLE = regex.compile(rf"[{_HIDDEN}--[\u200c\u200d]]+", regex.V1)
# Cleaning changes nothing but a letter with what trails it, and odd line breaks.
_BASE = r"[\p{L}--\p{Han}]"
_TRAILING = rf"[\p{{M}}\p{{NFC_QC=M}}{_HIDDEN}]"
_UNCLEAN = regex.compile(
    rf"\r\n?|[\v\f\x85\u2028\u2029]|{_BASE}?{_TRAILING}+|\p{{NFC_QC=N}}", regex.V1
)
_MAY_GO_ON = regex.compile(rf"(?r)\r|{_BASE}?{_TRAILING}*", regex.V1)
_MAX_CLUSTER = 2 * MAX_MARKS
# The joiners are part of the spelling in these scripts only.
_STRAY_JOINER = regex.compile(
    r"(?<![\p{scx=Arabic}\p{scx=Hebrew}\u0900-\u0dff\p{Myanmar}\p{Khmer}])[\u200c\u200d]"
)
_EXCESS_MARKS = regex.compile(rf"(\p{{M}}{{{MAX_MARKS}}})\p{{M}}+")
_BLANK_LINE = re.compile(r"\n\s*\n")
_LINE_BREAKS = {"\r\n": "\n", "\r": "\n", "\v": "\n", "\x85": "\n", "\u2028": "\n"}
_LINE_BREAKS |= {"\f": "\n\n", "\u2029": "\n\n"}
# "(1)", "(b)", "(iv)" and "(三)" number a list, and "(555)" starts a phone number.
_LABEL = re.compile(r"[\W\d_]*(?:[a-z]|[ivx]{2,4}|[一二三四五六七八九十]+)?[\W\d_]*", re.IGNORECASE)
# A sentence, or a citation such as "(Smith, 2012)".
_ASIDE = regex.compile(r"(?r)[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"'*_ ]*|, \d{4}[a-z]?")


def clean_text(text: str) -> str:
    """Compose accents, drop invisible characters and tidy white space.

    In the result, white space is one space between words or two newlines between paragraphs.
    """
    return _tidy_spaces(_unify_line_breaks(_clean_characters(text)))


class Cleaner:
    """Cleans the characters of a text that comes in fragments. Its line breaks become newlines.

    Attributes:
        held: The last letter, while an accent may yet follow.
    """

    def __init__(self) -> None:
        self.held = Traced()
        self._length = 0

    def feed(self, fragment: str, is_last: bool) -> Traced:
        text = self.held
        text.extend(Traced.copied(fragment, self._length))
        self._length += len(fragment)
        end = len(text) if is_last else _MAY_GO_ON.match(text.text).start()
        text, self.held = text[:end], text[end : end + _MAX_CLUSTER]
        if text.text.isascii() and text.text.isprintable():
            return text
        return text.edited(
            (found.start(), found.end(), clean)
            for found in _UNCLEAN.finditer(text.text)
            if (clean := _unify_line_breaks(_clean_characters(found[0][:_MAX_CLUSTER]))) != found[0]
        )


def has_speech(text: str) -> bool:
    """Whether there is a letter or a digit, in any script."""
    return _SPOKEN.search(text) is not None


def check_has_speech(text: str, param: str = "input") -> None:
    if not has_speech(text):
        raise InvalidRequestError(f"{param} has nothing to say: no letters or digits.", param)


def split_description(text: str) -> tuple[str | None, str]:
    """Split clean `(description)text` in two, or return `(None, text)`.

    Brackets hold text to speak, not a description, if they never close, hold only a list label,
    end as a sentence does, or have nothing to say after them.
    """
    end = _end_of_opening_brackets(text)
    if end is None:
        return None, text
    description = " ".join(text[1 : end - 1].split())
    if (len(description) <= 16 and _LABEL.fullmatch(description)) or _ASIDE.match(description):
        return None, text
    return description, text[end:].lstrip()


def may_become_description(text: str) -> bool:
    """Whether more text could still change what `split_description` finds."""
    return not text or (
        text.startswith(_OPENING)
        and len(text) <= MAX_DESCRIPTION_LENGTH
        and _end_of_opening_brackets(text) is None
    )


def unbracket(piece: str) -> str:
    """Drop the brackets that open a piece, and keep any later ones.

    The model would take the aside for a description, and not say it.
    """
    while piece.startswith(_OPENING):
        end = _end_of_brackets(piece) or len(piece) + 1
        aside, rest = piece[1 : end - 1].strip(), piece[end:]
        space = " " if has_speech(rest[:1]) or rest.startswith(_OPENING) else ""
        piece = f"{aside}{space}{rest}".strip()
    return piece


def _end_of_opening_brackets(text: str) -> int | None:
    """Where the brackets that open `text` close, provided that speech follows."""
    end = _end_of_brackets(text) if text.startswith(_OPENING) else None
    return end if end and has_speech(text[end:MAX_DESCRIPTION_LENGTH]) else None


def _end_of_brackets(text: str) -> int | None:
    depth = 0
    for bracket in BRACKET.finditer(text, 0, MAX_DESCRIPTION_LENGTH):
        depth += 1 if bracket[0] in _OPENING else -1
        if depth == 0:
            return bracket.end()
    return None


def _clean_characters(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    text = _INVISIBLE.sub("", text)
    if text.isascii():
        return text
    if "\u200c" in text or "\u200d" in text:
        text = _STRAY_JOINER.sub("", text)
    # Not NFKC, which would turn Chinese punctuation into ASCII and "m²" into "m2".
    return unicodedata.normalize("NFC", _EXCESS_MARKS.sub(r"\1", text))


def _unify_line_breaks(text: str) -> str:
    for line_break, newlines in _LINE_BREAKS.items():
        text = text.replace(line_break, newlines)
    return text


def _tidy_spaces(text: str) -> str:
    paragraphs = (" ".join(paragraph.split()) for paragraph in _BLANK_LINE.split(text))
    return "\n\n".join(filter(None, paragraphs))
