"""The places where text can be cut, and how good each is."""

from enum import IntEnum

import regex

from vllm_voxtalker.text.cuts import abbreviations
from vllm_voxtalker.text.edits import BRACES
from vllm_voxtalker.text.languages import guess_languages, lean_to_english


class Break(IntEnum):
    """From the worst place for a cut to the best."""

    INSIDE_WORD = 0
    CHARACTER = 1
    SPACE = 2
    CLAUSE = 3
    # A stop that the sentence seems to go on after, as one inside a quotation.
    INNER_STOP = 4
    SENTENCE = 5
    PARAGRAPH = 6


class _UndecidedError(Exception):
    """The text ends before the character or word that would decide."""


_CONTEXT = 200
# Few abbreviations are longer, so a full stop after a longer word needs no second look.
_SHORT_WORD = 5
_STOPS = r"\p{Sentence_Terminal}…។៕"
_PUNCTUATION = regex.compile(
    rf"(?P<marks>[{_STOPS},;:،؛，、；：—–]+)(?P<quotes>[\p{{Pe}}\p{{Pi}}\p{{Pf}}\"'*_]*"
    r"(?:(?<=[.!?]|[.!?][\"”’)])(?:\[\d{1,3}\])+)?)"
)
_STOP = regex.compile(rf"(?![၊])[{_STOPS}]")
_CLOSING = regex.compile(r"[\p{Pe}\p{Pf}]*")
_GREEK = regex.compile(r"\p{Greek}")
_ARMENIAN = regex.compile(r"(?<=\p{Armenian}\P{L}{0,12})")
_CAPITAL = regex.compile(r"\p{Lu}")
_DASH = regex.compile(r"(?<!\S)[-–—―]|[—―]")
_NAME_IN_SENTENCE = regex.compile(r"(?r)\w \p{Lu}\w*")
_NEXT_CHARACTER = regex.compile(r" (?:[-–—―]{1,2}+ ?+)?+(?P<first>.)|\n", regex.DOTALL)
_NEXT_WORD = regex.compile(r" (?P<word>\p{L}{0,12}+)(?P<after>.)|\n", regex.DOTALL)
# Particles that tie a quotation into its sentence, in Japanese and Korean.
_QUOTING = regex.compile(r"[とっのをがはにも]")
_KOREAN_QUOTING = ("하고", "라고", "하며", "라며", "하는", "라는")
_HANGUL = regex.compile(r"\p{Hangul}")
_PHONEMES = regex.compile(r"\{[A-Z0-2 ]*\}?|\{\S*")
# Thai and Lao have no stops: a space ends a sentence or a clause.
_THAI_SPACE = regex.compile(r"(?<=[\p{Thai}\p{Lao}])(?<![ๆໆ\d])\s(?=[ก-ฮเ-ไກ-ຮເ-ໄ])")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
# Opening marks, vowels written before their consonant, and signs that stack the next consonant.
_BINDS_FORWARD = regex.compile(r"[\p{Ps}\p{Pi}เ-ไເ-ໄ\u17d2\u1039\u2060]")
_BINDS_BACK = regex.compile(
    r"[\p{Pe}\p{Pf}\p{Terminal_Punctuation}\p{M}ะาำๆະາຳໆー々ゃゅょっャュョッ\u2060]"
)
_ENDS_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}]")
_BLANK_LINE = regex.compile("\n\n")
_GRAPHEME = regex.compile(r"\X")

# A mark that opened further back holds nothing, so one that never closes delays little.
_QUOTE_REACH = 120
_LIST_REACH = 200
_TITLE = regex.compile(r"《[^《》\n]{0,40}+(?:》|\Z)|〈[^〈〉\n]{0,40}+(?:〉|\Z)")

# Which way a quotation mark faces depends on the language, so its neighbours decide.
_LAST_QUOTE = regex.compile(
    r"(?r)(?P<opens>[„「『]|“(?=[\w¿¡])|(?<![^\s(\[:：—])(?:«|[\"»”](?=[\w¿¡])))|[\"“”«»」』\n]"
)
_LAST_BRACKET = regex.compile(r"(?r)(?P<opens>(?<![:;-])[(（])|[)）\n]")

_BULLET = r"[•⁃◦▪‣*-]"
_LABEL = regex.compile(
    rf"(?<!\S)(?P<bullet>{_BULLET} ?)?"
    r"(?P<name>[0-9]{1,2}|[A-Za-z])(?P<mark>\.\)?|\))(?=[ \u2060])"
)
_ITEM_START = regex.compile(r"(?<=^|\n|(?:[!?。]|(?<!\b\p{L}{1,3})\.)[\p{Pe}\p{Pf}\"]? )")
# "Turn the dial to 2. Then wait" has no second item.
_TAKES_NUMBER = regex.compile(
    r"(?i)(?<=\b(?:to|of|is|are|was|at|by|and|or|than|step|page|level|number|press|option) )"
)


def find_pauses(text: str) -> dict[int, Break]:
    """The ends of clauses, sentences and paragraphs in clean text, by offset, in order.

    `text` may be unfinished. A pause is reported only once enough follows it to be sure, so more
    text never moves, weakens or removes one.
    """
    labels = _find_labels(text)
    whole = _inside(text, BRACES) | _inside(text, _TITLE)
    whole.update(at for label in labels for at in range(*label.span()))
    pauses = {space.start(): Break.SENTENCE for space in _THAI_SPACE.finditer(text)}
    decided = len(text)
    for match in _PUNCTUATION.finditer(text):
        if match.end() == len(text) or match.start() in whole:
            continue
        judge = _judge_spaced if text[match.end()].isspace() else _judge_unspaced
        try:
            pause = judge(text, match)
        except _UndecidedError:
            # Or a later pause could be taken first, depending on how the text arrived.
            decided = match.start()
            break
        if pause:
            end, kind = pause
            is_inner = kind == Break.SENTENCE and _is_enclosed(text, end)
            pauses[end] = Break.INNER_STOP if is_inner else kind
    for label in labels:
        # After a stop or a colon, the punctuation has been judged already. Within an item that
        # had its own line, and so a joiner, the number may be no label: it is cut on neither side.
        before = text[max(0, label.start() - _CONTEXT) : label.start()]
        if before[-2:-1].isalnum() and "\u2060" not in before:
            pauses[label.start() - 1] = Break.SENTENCE
    pauses = {at: kind for at, kind in pauses.items() if at <= decided and at - 1 not in whole}
    pauses.update((blank.start(), Break.PARAGRAPH) for blank in _BLANK_LINE.finditer(text))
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
    gaps.update((at, Break.INSIDE_WORD) for at in _inside(text, _TITLE) & gaps.keys())
    for braces in BRACES.finditer(text):
        inside = gaps.keys() & range(braces.start() + 1, braces.end())
        if _PHONEMES.fullmatch(braces[0]):
            for at in inside:
                del gaps[at]
        elif braces[0].endswith("}"):
            gaps.update(dict.fromkeys(inside, Break.INSIDE_WORD))
    return gaps


def _inside(text: str, pattern: regex.Pattern[str]) -> set[int]:
    """The offsets of the characters between the first and the last of each match."""
    spans = (match.span() for match in pattern.finditer(text))
    return {at for start, end in spans for at in range(start + 1, end - 1)}


def _judge_spaced(text: str, match: regex.Match[str]) -> tuple[int, Break] | None:
    start, marks, end = match.start(), match["marks"], match.end()
    before = text[max(0, start - _CONTEXT) : start]
    # Armenian is typed with a colon for its full stop, and its dot is a lesser pause.
    if marks in (":", ".") and _ARMENIAN.match(text, start):
        return end, Break.SENTENCE if marks == ":" else Break.CLAUSE
    is_greek_question = marks == ";" and _GREEK.match(before[-1:])
    if not (_STOP.match(marks[-1]) or is_greek_question):
        return end, Break.CLAUSE
    if match["quotes"] and before.endswith(("(", "[")):
        return None
    if marks == "." and not match["quotes"] and before.endswith(" "):
        if _ahead(text, end, 1) == ".":
            return None
    elif marks == "." and not match["quotes"] and not _is_full_stop(text, end, before):
        return None
    # French puts a space before its closing quotes.
    may_close = before.rfind("«") > before.rfind("»") or guess_languages(before) == {"en", "fr"}
    if may_close and not match["quotes"] and _ahead(text, end, 1) == "»":
        after = _ahead(text, end, 2)[1]
        if not after.isalnum():
            if not after.isspace():
                return None
            end += 2
    if marks == "." and before.endswith(". "):
        # Three spaced dots leave words out, and a fourth ends the sentence.
        goes_on = not before.endswith(". . . ") or _next_character(text, end).islower()
        return end, Break.CLAUSE if goes_on else Break.SENTENCE
    # As in: "Really?" she said. Or: well... maybe.
    if end > match.end("marks") or marks.endswith(("..", "…")):
        following = _next_character(text, end)
        goes_on = following.islower()
        if _HANGUL.match(following):
            goes_on = _ahead(text, end, 2) in _KOREAN_QUOTING
        elif following == "I" and end == match.end("marks"):
            goes_on = not _ahead(text, end, 2)[1].isalpha()
        return end, Break.CLAUSE if goes_on else Break.SENTENCE
    # As in: Why? — he asked. Lower case is no sign in text that has no capitals.
    if _may_go_on(marks, before) and _CAPITAL.search(before):
        return end, Break.INNER_STOP if _next_character(text, end).islower() else Break.SENTENCE
    return end, Break.SENTENCE


def _may_go_on(marks: str, before: str) -> bool:
    """Whether to wait for the next word. A plain English sentence is let go at its space."""
    if marks[-1] not in "?!;":
        return False
    is_name = marks == "!" and _NAME_IN_SENTENCE.match(before)
    return bool(is_name or len(marks) > 1 or _DASH.search(before)) or lean_to_english(before) <= 0


def _is_full_stop(text: str, end: int, before: str) -> bool:
    """Whether a dot after `before` ends more than an abbreviation or an ordinal."""
    word = abbreviations.last_word(before)
    if abbreviations.is_abbreviation(word, before):
        if abbreviations.is_also_word(word):
            return _ahead(text, end, 1).isupper()
        if not abbreviations.may_end_sentence(word, before):
            return False
        return abbreviations.opens_sentence(_next_word(text, end))
    is_number = word.isdigit() or abbreviations.may_be_ordinal(word)
    if not is_number and not (len(word) <= _SHORT_WORD and word != word.upper()):
        return True
    lean = lean_to_english(before)
    if lean > 0 or (lean == 0 and not is_number):
        return True
    following = _ahead(text, end, 1)
    if following == ".":
        return _ahead(text, end, 2) != ". "
    if following.islower():
        return not is_number and not _CAPITAL.search(before)
    if following.isdigit() or following in "№§":
        return len(word) > 3
    if abbreviations.may_be_ordinal(word):
        return not abbreviations.is_ordinal(word, before, _next_word(text, end))
    return True


def _ahead(text: str, space: int, count: int) -> str:
    """The characters after the space at `space`."""
    if space + count >= len(text):
        raise _UndecidedError
    return text[space + 1 : space + 1 + count]


def _next_character(text: str, space: int) -> str:
    """The first character after the space at `space`, and after any dash of a dialogue."""
    if not (found := _NEXT_CHARACTER.match(text, space)):
        raise _UndecidedError
    return found["first"] or ""


def _next_word(text: str, space: int) -> str:
    """The word after the space at `space`, unless it is an initial."""
    if not (found := _NEXT_WORD.match(text, space)):
        raise _UndecidedError
    word = found["word"] or ""
    return "" if len(word) == 1 and found["after"] == "." else word


def _judge_unspaced(text: str, match: regex.Match[str]) -> tuple[int, Break] | None:
    """Punctuation with no space after it is a pause only in scripts that use no spaces."""
    start, following = match.start(), text[match.end()]
    last = match["marks"][-1]
    if not following.isalnum() and not _BINDS_FORWARD.match(following):
        return None
    if following.isdigit() and text[start - 1 : start].isdigit():
        return None
    if last == ":" and following.isupper() and _ARMENIAN.match(text, start):
        return match.end(), Break.SENTENCE
    # A dash after a space opens what follows it.
    if last == "—" and text[start - 1 : start].isspace():
        return None
    if (last.isascii() or last in "…–") and not _UNSPACED.match(following):
        return None
    if last == "." and not _ENDS_UNSPACED.match(text[start - 1 : start]):
        return None
    end = _CLOSING.match(text, match.end("marks")).end()
    if text[end] == '"' and text.count('"', 0, end) % 2:
        end += 1
    goes_on = match["quotes"] and _QUOTING.match(following)
    return end, Break.SENTENCE if _STOP.match(last) and not goes_on else Break.CLAUSE


def _is_enclosed(text: str, at: int) -> bool:
    """Whether a quotation or a bracket that opened shortly before `at` is still open."""
    marks = (
        last.search(text, max(0, at - _QUOTE_REACH), at) for last in (_LAST_QUOTE, _LAST_BRACKET)
    )
    return any(mark and mark["opens"] for mark in marks)


def _find_labels(text: str) -> list[regex.Match[str]]:
    """The numbers and letters of list items, as in "Do this: 1. Mix 2. Bake"."""
    labels = []
    expected, reach = None, 0
    for label in _LABEL.finditer(text):
        name, start = label["name"], label.start()
        place = int(name) if name.isdigit() else ord(name)
        is_first = name in ("1", "a", "A") and text[max(0, start - 2) : start] in (": ", ". ")
        # A capital may be an initial, and a dash a minus or a range.
        is_next = (place, label["mark"]) == expected and start <= reach and not name.isupper()
        is_bulleted = label["bullet"] and label["bullet"][0] not in "*-"
        is_opening = is_first or is_bulleted or _ITEM_START.match(text, start)
        if is_opening or (is_next and not _is_part_of_sentence(text, start)):
            labels.append(label)
            expected, reach = (place + 1, label["mark"]), start + _LIST_REACH
    return labels


def _is_part_of_sentence(text: str, start: int) -> bool:
    if not text[start - 2].isalnum():
        return False
    before = text[max(0, start - _LIST_REACH) : start]
    return _TAKES_NUMBER.match(text, start) is not None or abbreviations.has_dotted_ordinals(before)
