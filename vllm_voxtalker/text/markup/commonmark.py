"""What markdown-it-py finds in a little text, with the offsets that its tokens lack.

The library takes whole documents. Text that is still being written is given to it in parts that
more text can't change: the marks that open a line, and a stretch from a mark to where it closes.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_inline import StateInline, autolink, backtick, escape, image, link
from markdown_it.rules_inline.state_inline import Scanned

from vllm_voxtalker.text.omissions import Reason

# The most characters for which a mark can stay open, and so hold back speech.
MAX_MARK_LENGTH = 300

_ARITHMETIC = re.compile(r"[A-Za-z\d)\]]\*[A-Za-z\d(]|[\d)]\*\*[\d(]|[A-Za-z]\*\*\d", re.ASCII)
# Square brackets that are no link, whatever follows: the makers' tags, a pause, a footnote's mark
# and an index.
_NO_LINK = re.compile(
    r"\[(?:laughing|sigh|uhm|shh|(?:question|surprise|confirmation|dissatisfaction)-\w+)\]"
    r"|\[(?:\^|pause *[:=]|\d+\](?!\())|(?<=[a-z\d\]])\[\w+\](?!\([^)]*[./#])",
    re.IGNORECASE | re.ASCII,
)
_SPECIAL_NAMES = ("init", "main", "name", "file", "str", "repr", "dict", "future")
_PYTHON_NAME = re.compile("|".join(f"__{name}__|(?<=__{name})__" for name in _SPECIAL_NAMES))
_GLOB = re.compile(r"\*\.[a-z]")
_LABEL = re.compile(r"\](?P<label>\[[^\[\]]+\])|(?P<text>\[[^\[\]]+\])(?=\[\])")
# As in: [Ctrl][C]
_KEYS = re.compile(r"\[\w+\](\[[A-Z]\w*\])")
_GAPS = ("image", "link_open", "s_open", "s_close")
_REASONS = {"image": Reason.IMAGE, "link_close": Reason.LINK}
_INLINE_TOKEN = re.compile(
    r"(?P<block>\n[ \t>]*(?:\n|(?:[-*+]|#+|\d+[.)]) |\||```))"
    r"|(?P<whole>\\.?|&#?\w+;?|&#?|<[^\s<>]*>?)|`+|\*+|_+|~+|\][(\[]?|[\[()]",
    re.DOTALL,
)


class LineHead(NamedTuple):
    """The blocks that a line opens, by the library's names, and where its text starts."""

    blocks: frozenset[str]
    length: int
    fence: str = ""


class Mark(NamedTuple):
    """Markup up to `end`, and what is read in its place. None is a gap between words."""

    end: int
    text: str | None = ""
    reason: Reason = Reason.MARKUP


class Extent(NamedTuple):
    """How much text to parse, and how much of that is then known to hold no other marks."""

    end: int
    known: int
    has_marks: bool
    is_cut_short: bool = False


class _State(StateInline):
    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:
        """CommonMark's rule, but `2*3*4` is no emphasis, and `**注意：**这` is."""
        scanned = super().scanDelims(start, canSplitWord)
        around = self.src[start - 1 : start + scanned.length + 1]
        if _ARITHMETIC.fullmatch(around):
            return Scanned(False, (around[0] + around[-1]).isalpha(), scanned.length)
        if _PYTHON_NAME.match(self.src, start):
            return Scanned(False, False, scanned.length)
        if _GLOB.match(self.src, start):
            return Scanned(False, scanned.can_close, scanned.length)
        before, after = around[0], around[scanned.length + 1 :]
        if canSplitWord and after.isalnum() and not before.isspace() and scanned.length > 1:
            return Scanned(
                True, scanned.can_close or before in ":：。！？，）”」》", scanned.length
            )
        if canSplitWord and before.isalpha() and not before.isascii() and after.strip():
            return Scanned(True, True, scanned.length)
        return scanned


def _adapted(rule: RuleFuncInlineType) -> RuleFuncInlineType:
    """The rule, noting where its last token ends, and passing over brackets that are no link."""

    def adapted(state: StateInline, silent: bool) -> bool:
        if rule in (link, image) and _NO_LINK.match(state.src, state.pos + (rule is image)):
            return False
        count = len(state.tokens)
        found = rule(state, silent)
        if len(state.tokens) > count:
            state.tokens[-1].meta["end"] = state.pos
        return found

    return adapted


def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 10}).enable("strikethrough")
    parser.disable(["code", "reference", "html_block", "html_inline", "newline", "fragments_join"])
    for rule in autolink, escape, image, link:
        parser.inline.ruler.at(rule.__name__, _adapted(rule))
    parser.inline.ruler.at("backticks", _adapted(backtick))
    # No address is ever opened, so each is good as it stands.
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    parser.normalizeLink = parser.normalizeLinkText = lambda url: url  # type: ignore
    return parser


_PARSER = _make_parser()


@lru_cache(maxsize=1024)
def read_line_head(line: str) -> LineHead:
    tokens = _PARSER.block.parse(line, _PARSER, {}, []) or []
    text = next((token.content for token in tokens if token.type == "inline"), "")
    fence = next((token.markup for token in tokens if token.type == "fence"), "")
    return LineHead(frozenset(token.type for token in tokens), line.rfind(text), fence)


def read_delimiters(text: str) -> Scanned:
    """Whether the run of `*`, `_` or `~` after the first character can open or close."""
    return _State(text, _PARSER, {}, []).scanDelims(1, text[1] != "_")


def find_extent(text: str, is_whole: bool) -> Extent | None:
    """How far the mark after the first character reaches, or None until more text shows that."""
    state = _State(text, _PARSER, {}, [])
    opened: list[tuple[str, int]] = []
    has_marks = False
    for token in _INLINE_TOKEN.finditer(text, 1):
        if token["block"]:
            return Extent(token.start(), token.start(), has_marks)
        if token.end() == len(text) and not is_whole:
            return None
        has_marks |= len(token[0]) > 1 if token["whole"] else _pair(state, token, opened)
        if not opened:
            return Extent(token.end(), token.end(), has_marks)
    if not is_whole:
        return None
    # A later mark that is still open gets a stretch of its own.
    known = next((at for _, at in opened if at > MAX_MARK_LENGTH // 4), len(text))
    return Extent(len(text), known, has_marks, len(text) > MAX_MARK_LENGTH)


def _pair(state: _State, token: re.Match[str], opened: list[tuple[str, int]]) -> bool:
    """Open or close a mark. Returns whether one was closed."""
    mark, at = token[0], token.start()
    inside = opened[-1][0] if opened else ""
    if inside.startswith("`") or inside == "(":
        if mark == (")" if inside == "(" else inside):
            opened.pop()
            return True
        if mark == inside:
            opened.append((mark, at))
    elif mark[0] in "`[":
        opened.append((mark, at))
    elif mark[0] == "]":
        start = _close(opened, "[")
        if start is not None and mark == "](":
            opened.append(("(", start))
        elif mark == "][":
            opened.append(("[", start or at))
            return True
    elif mark[0] in "*_" or mark == "~~":
        can_open, can_close, length = state.scanDelims(at, mark[0] != "_")
        if can_close and _close(opened, mark[0]) is not None:
            for _ in range(length - 1):
                _close(opened, mark[0])
            return True
        if can_open:
            opened += [(mark[0], at)] * length
    return False


def _close(opened: list[tuple[str, int]], mark: str) -> int | None:
    """Close the last `mark` and all inside it. Returns where it was opened."""
    for index in reversed(range(len(opened))):
        inner, start = opened[index]
        if inner == mark:
            del opened[index:]
            return start
    return None


def find_marks(text: str) -> dict[int, Mark]:
    """The inline marks after the first character, by where each starts."""
    # A reference's definition may come at the very end, so `[text][label]` is taken on trust.
    labels = (found["label"] or found["text"] for found in _LABEL.finditer(text))
    keys = _KEYS.findall(text)
    references = {
        normalizeReference(label[1:-1]): {"href": "", "title": ""}
        for label in labels
        if label[1:-1].isdigit() or not (_NO_LINK.match(label) or label in keys)
    }
    state = _State(text, _PARSER, {"references": references}, [])
    state.pos = at = 1
    _PARSER.inline.tokenize(state)
    for rule in _PARSER.inline.ruler2.getRules(""):
        rule(state)
    marks = {}
    for token in state.tokens:
        length = len(token.content) if token.type == "text" else len(token.markup)
        end = token.meta.get("end", at + (1 if token.type == "link_open" else length))
        if token.type == "hardbreak":
            marks[at] = Mark(at + 1)
        elif token.type != "text":
            said = None if token.type in _GAPS else token.content
            marks[at] = Mark(end, said, _REASONS.get(token.type, Reason.MARKUP))
        at = end
    return marks
