"""The places where text can be cut, and how good each is."""

from enum import IntEnum

import regex

from vllm_voxtalker.text.abbreviations import ends_in_abbreviation, guess_languages


class Break(IntEnum):
    """From the worst place for a cut to the best."""

    INSIDE_WORD = 0
    CHARACTER = 1
    SPACE = 2
    CLAUSE = 3
    SENTENCE = 4
    PARAGRAPH = 5


_STOPS = r"\p{Sentence_Terminal}…។៕"
_PUNCTUATION = regex.compile(
    rf"(?P<marks>[{_STOPS},;:،؛，、；：—–]+)(?P<quotes>[\p{{Pe}}\p{{Pi}}\p{{Pf}}\"'*_]*)"
)
_STOP = regex.compile(rf"(?![၊])[{_STOPS}]")
_CLOSING = regex.compile(r"[\p{Pe}\p{Pf}]*")
_GREEK = regex.compile(r"\p{Greek}")
# Thai and Lao have no stops: a space ends a sentence or a clause.
_THAI_SPACE = regex.compile(r"(?<=[\p{Thai}\p{Lao}])(?<![ๆໆ\d])\s(?=[ก-ฮเ-ไກ-ຮເ-ໄ])")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
# Opening marks, vowels written before their consonant, and signs that stack the next consonant.
_BINDS_FORWARD = regex.compile(r"[\p{Ps}\p{Pi}เ-ไເ-ໄ\u17d2\u1039]")
_BINDS_BACK = regex.compile(
    r"[\p{Pe}\p{Pf}\p{Terminal_Punctuation}\p{M}ะาำๆະາຳໆー々ゃゅょっャュョッ]"
)
_GRAPHEME = regex.compile(r"\X")


def find_pauses(text: str) -> dict[int, Break]:
    """The ends of clauses, sentences and paragraphs in clean text, by offset, in order.

    `text` may be unfinished. A pause is reported only once enough follows it to be sure, so more
    text never moves, weakens or removes one.
    """
    pauses = {space.start(): Break.SENTENCE for space in _THAI_SPACE.finditer(text)}
    for match in _PUNCTUATION.finditer(text):
        if match.end() == len(text):
            continue
        judge = _judge_spaced if text[match.end()].isspace() else _judge_unspaced
        if pause := judge(text, match):
            pauses[pause[0]] = pause[1]
    pauses.update((blank.start(), Break.PARAGRAPH) for blank in regex.finditer("\n\n", text))
    return dict(sorted(pauses.items()))


def find_gaps(text: str) -> dict[int, Break]:
    """Every offset between two characters as a reader sees them, for text with no usable pause."""
    gaps = {}
    for grapheme in _GRAPHEME.finditer(text, 1):
        offset = grapheme.start()
        before, after = text[offset - 1], text[offset]
        if before.isspace():
            continue
        if after.isspace():
            # A full stop that is no pause ends an abbreviation, which belongs with the next word.
            bound = before in ".«" or _BINDS_BACK.match(text, offset + 1)
            gaps[offset] = Break.CHARACTER if bound else Break.SPACE
        elif _BINDS_FORWARD.match(before) or _BINDS_BACK.match(after):
            continue
        elif _UNSPACED.match(before) or _UNSPACED.match(after) or before in "/-":
            gaps[offset] = Break.CHARACTER
        else:
            gaps[offset] = Break.INSIDE_WORD
    return gaps


def _judge_spaced(text: str, match: regex.Match[str]) -> tuple[int, Break] | None:
    before, marks, end = text[: match.start()], match["marks"], match.end()
    is_greek_question = marks == ";" and _GREEK.match(before[-1:])
    if not (_STOP.match(marks[-1]) or is_greek_question):
        return end, Break.CLAUSE
    if marks == "." and not match["quotes"] and ends_in_abbreviation(before):
        return None
    # French puts a space before its closing quotes.
    if not match["quotes"] and (
        before.count("«") > before.count("»") or "fr" in guess_languages(before)
    ):
        following = text[end + 1 : end + 3]
        if following in ("", "»"):
            return None
        if following[0] == "»" and not following[1].isalnum():
            if not following[1].isspace():
                return None
            end += 2
    # As in: "Really?" she said. Or: well... maybe.
    if end > match.end("marks") or marks.endswith(("..", "…")):
        following = text[end + 1 : end + 2]
        if not following:
            return None
        if following.islower():
            return end, Break.CLAUSE
    return end, Break.SENTENCE


def _judge_unspaced(text: str, match: regex.Match[str]) -> tuple[int, Break] | None:
    """Punctuation with no space after it is a pause only in scripts that use no spaces."""
    start, following = match.start(), text[match.end()]
    last = match["marks"][-1]
    if not following.isalnum() and not _BINDS_FORWARD.match(following):
        return None
    if following.isdigit() and text[start - 1 : start].isdigit():
        return None
    if (last.isascii() or last in "…–") and not _UNSPACED.match(following):
        return None
    if last == "." and not regex.match(r"[\p{Han}\p{Hiragana}]", text[start - 1 : start]):
        return None
    end = _CLOSING.match(text, match.end("marks")).end()
    if text[end] == '"' and text.count('"', 0, end) % 2:
        end += 1
    # In Japanese, と after a quotation carries the sentence on.
    goes_on = match["quotes"] and following == "と"
    return end, Break.SENTENCE if _STOP.match(last) and not goes_on else Break.CLAUSE
