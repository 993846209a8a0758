"""What a place in a text is inside of: a quotation, brackets, a title, or a list within a line."""

import regex

from vllm_voxtalker.text.cuts.abbreviations import has_dotted_ordinals

# A mark that opened further back holds nothing, so one that never closes delays little.
_QUOTE_REACH = 120
_LIST_REACH = 200
TITLE = regex.compile(r"《[^《》\n]{0,40}+(?:》|\Z)|〈[^〈〉\n]{0,40}+(?:〉|\Z)")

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


def is_enclosed(text: str, at: int) -> bool:
    """Whether a quotation or a bracket that opened shortly before `at` is still open."""
    marks = (
        last.search(text, max(0, at - _QUOTE_REACH), at) for last in (_LAST_QUOTE, _LAST_BRACKET)
    )
    return any(mark and mark["opens"] for mark in marks)


def find_labels(text: str) -> list[regex.Match[str]]:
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
    return _TAKES_NUMBER.match(text, start) is not None or has_dotted_ordinals(before)
