"""From text as people type it to text as the model was trained on it."""

import re
import unicodedata

import regex

from vllm_voxtalker.errors import InvalidRequestError

# Unicode's own bound for stream-safe text. Normalising takes time quadratic in a run's length.
MAX_MARKS = 30
# A description, and the first word after it, must come within this many characters.
MAX_DESCRIPTION_LENGTH = 1000

_OPENING = ("(", "（")
BRACKET = re.compile("[()（）]")
_SPOKEN = re.compile(r"[^\W_]")
# Controls, surrogates, format characters, variation selectors and replacement characters, but
# not white space or the two joiners.
_INVISIBLE = regex.compile(
    r"[[\p{Cc}\p{Cs}\p{Cf}\p{Variation_Selector}\ufffc-\uffff]--[\s\u200c\u200d]]+", regex.V1
)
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


def clean_text(text: str) -> str:
    """Compose accents, drop invisible characters and tidy white space.

    In the result, white space is one space between words or two newlines between paragraphs.
    """
    return _tidy_spaces(_unify_line_breaks(_clean_characters(text)))


def clean_unfinished(text: str) -> str:
    """`clean_text` for text that will go on.

    Just enough white space stays at the end that the result can stand in for `text`: appending to
    either and cleaning again gives the same.
    """
    text = _clean_characters(text)
    body = text.rstrip()
    ending = text[len(body) :]
    line_breaks = _unify_line_breaks(ending).count("\n")
    if line_breaks == 1:
        ending = "\r" if ending.endswith("\r") else "\n"
    elif ending:
        ending = "\n\n" if line_breaks else " "
    body = _tidy_spaces(_unify_line_breaks(body))
    return body + ending if body else ""


def has_speech(text: str) -> bool:
    """Whether there is a letter or a digit, in any script."""
    return _SPOKEN.search(text) is not None


def check_has_speech(text: str, param: str = "input") -> None:
    if not has_speech(text):
        raise InvalidRequestError(f"{param} has nothing to say: no letters or digits.", param)


def split_description(text: str) -> tuple[str | None, str]:
    """Split clean `(description)text` in two, or return `(None, text)`.

    Brackets hold text to speak, not a description, if they never close, hold only a list label,
    or have nothing to say after them.
    """
    end = _end_of_opening_brackets(text)
    if end is None:
        return None, text
    description = " ".join(text[1 : end - 1].split())
    if len(description) <= 16 and _LABEL.fullmatch(description):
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
    """Drop the brackets of a piece that opens with one.

    The model would take the aside for a description, and not say it.
    """
    if not piece.startswith(_OPENING):
        return piece
    return " ".join(BRACKET.sub(lambda m: "" if m[0] in _OPENING else " ", piece).split())


def _end_of_opening_brackets(text: str) -> int | None:
    """Where the brackets that open `text` close, provided that speech follows."""
    if not text.startswith(_OPENING):
        return None
    depth = 0
    for bracket in BRACKET.finditer(text, 0, MAX_DESCRIPTION_LENGTH):
        depth += 1 if bracket[0] in _OPENING else -1
        if depth == 0:
            end = bracket.end()
            return end if has_speech(text[end:MAX_DESCRIPTION_LENGTH]) else None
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
