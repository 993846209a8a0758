"""An XHTML page as blocks. Each text in it goes into one that is read, or one that is left out."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from string import ascii_uppercase
from typing import TypeAlias

import regex
from lxml import etree

from vllm_voxtalker.book.read.archive import is_internal, resolve
from vllm_voxtalker.book.read.styles import Layout
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.languages import is_english, yes_or_no
from vllm_voxtalker.text.markup.mathematics import (
    MAX_FORMULA_LENGTH,
    find_formula,
    say_mathml,
    say_tex,
)
from vllm_voxtalker.text.markup.scanning import CROSSES, TICKS
from vllm_voxtalker.text.markup.superscripts import (
    AFTER_PROSE,
    NOTE_MARK,
    RAISED_MARK,
    Raised,
    judge_raised,
)
from vllm_voxtalker.text.omissions import Reason
from vllm_voxtalker.text.splitting import ends_in_stop

Element: TypeAlias = etree._Element
Anchor = tuple[str, str]  # a file, and an id in it


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _reasons(names: dict[Reason, str]) -> dict[str, Reason]:
    return {name: reason for reason, words in names.items() for name in words.split()}


_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = _HEADINGS.keys() | _set(
    "address article aside blockquote body caption center dd details dialog div dl dt fieldset "
    "figcaption figure footer foreignobject form header hgroup hr legend li main menu nav ol p pre "
    "section summary table tr ul"
)
_APART = _set("br button label option text textarea")
_UNJOINED = _set("del q s strike")  # struck through, or shown in quotation marks
_CODE = _set("code kbd pre samp tt")
_NO_TEXT = _set("script style")
_TAGS = _reasons(
    {
        Reason.IMAGE: "desc svg",
        Reason.ALTERNATIVE: "audio case rp rt rtc video",
        Reason.HIDDEN: "template title",
    }
)
# In epub:type, after "doc-" in an ARIA role, or in the package's guide.
MARKED = _reasons(
    {
        Reason.CONTENTS: "landmarks loi lot page-list pagelist toc toc-brief",
        Reason.COPYRIGHT: "copyright copyright-page",
        Reason.INDEX: "index",
        Reason.NOTE: "backlink endnote endnotes footnote footnotes note noteref notes rearnote "
        "rearnotes",
        Reason.PAGE_NUMBER: "pagebreak",
    }
)
# EPUB 2 has no types, but the tools that make it agree on names for these things.
_CLASS = re.compile(
    r"(?P<NOTE>(?:mso|sd|_id)?(?:foot|end)-?notes?"
    r"(?:[-_]?(?:ref(?:erence)?|link|anchor|anc|text|back))?\d*|noteref|fnanchor)"
    r"|(?P<PAGE_NUMBER>(?:x-ebookmaker-)?page[-_]?(?:no|num|number))"
    r"|(?P<LINE_NUMBER>(?:l|line|v|verse)[-_]?(?:n|no|nr|num|number)s?)"
    r"|(?P<CONTENTS>toc|tocentry|toctree-wrapper|headerlink)"
    r"|(?P<COPYRIGHT>pg-boilerplate|copyright[-_]?page)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[\[{(]?(?:p(?:g|age)?\.? ?)?(?:\d+[a-z]?|[ivxlc]+)[\])}.]?", re.IGNORECASE)
_PAGE_NUMBER_LENGTH = 12
_PAGE_NAME = re.compile(r"\bpage|\bpb\b", re.IGNORECASE)
_PROSE_LETTERS = 100  # more than an entry in a table of contents has

_BEFORE_WORD = re.compile(r"\w\s+\Z")
_TEX = re.compile(r"[\\^{]|_\w")
_TEX_START = re.compile(r"[$\\]|[\^_](?=[{\\])")
_DELIMITED_TEX = re.compile(r"\\[(\[](.+)\\[)\]]|\$\$?(.+?)\$\$?|(\\begin\{.+)")
_PLACEHOLDER = r"(?:inline[- ]?)?(?:art|image|img|graphic|icon|math|equation|formula|)"
_NO_ALTERNATIVE = re.compile(rf"(?i){_PLACEHOLDER}|(?:no )?alt\w* ?text.*")
_NO_DESCRIPTION = re.compile(rf"{_NO_ALTERNATIVE.pattern}|\S+\.\w{{3,4}}")
_LIFTED = re.compile(r"(?:text-)?top|[\d.]*[1-9][\d.]*(?:%|[a-z]+)")
_FIGURE = re.compile(r"[-−–]?\d{1,3}")
_INITIAL = regex.compile(r"[\p{Pi}\"']?\p{Lu}")
_NEW_WORD = regex.compile(r"\p{Lu}\p{Ll}|\d")
_UNNUMBERED = re.compile(r"""none|disc|circle|square|url|["']""")
_LETTERED = re.compile(r"^[aA]$|alpha|latin")
_FUSES = regex.compile(
    r"[^\s\p{Ps}\p{Pi}\p{Han}\p{Hira}\p{Kana}/，。！？][[\p{L}\p{N}]--[\p{Han}\p{Hira}\p{Kana}]]",
    regex.V1,
)
_CDATA = re.compile(r"<!\[CDATA\[((?:(?!\]\]>|<!\[CDATA\[).)*+)\]\]>", re.DOTALL)
_END_OF_PAGE = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)  # what follows would be lost
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(slots=True)
class Block:
    """A paragraph or such. One with nothing to say, such as a rule, parts two scenes."""

    text: str = ""
    line: int = 0
    reason: Reason | None = None  # for which it is left out
    level: int = 0  # of a heading
    number: str = ""  # of a list's item, with its dot
    ids: list[str] = field(default_factory=list)  # that lead to it
    links: list[tuple[str, Anchor]] = field(default_factory=list)  # within the book
    opens_with_link: bool = False
    is_inline: bool = False  # a part of the next, which is left out of it

    @property
    def is_link(self) -> bool:
        linked = sum(_letters(words) for words, _ in self.links)
        return linked > 0.7 * _letters(self.text)


def parse(text: str, source: str) -> Element:
    """As HTML, which knows `&nbsp;` and forgives the faults that real books have."""
    text = _END_OF_PAGE.sub("", _CDATA.sub(lambda data: data[1].replace("<", "&lt;"), text))
    parser = etree.HTMLParser(
        remove_comments=True, remove_pis=True, huge_tree=True, encoding="utf-8"
    )
    root = etree.fromstring(text.encode() or b" ", parser)
    if faults := parser.error_log.filter_from_fatals():
        raise CommandError(f"{source}: {faults[0].message.strip()}.")
    if root is None:
        return etree.Element("html")
    for element in root.iter():
        if (name := element.tag.rpartition(":")[2]) != element.tag and name.isidentifier():
            element.tag = name
    return root


def types_of(element: Element) -> set[str]:
    roles = (name for name in element.get("role", "").split() if name.startswith("doc-"))
    return {*element.get("epub:type", "").split(), *(role.removeprefix("doc-") for role in roles)}


def words_in(element: Element) -> str:
    return " ".join(clean_text("".join(element.itertext())).split())


class Page:
    """`notes` has the targets of the notes' marks so far, and gains those of this page."""

    def __init__(
        self, path: str, root: Element, layouts: dict[Element, Layout], notes: set[Anchor]
    ) -> None:
        self._path, self._root, self._layouts, self._notes = path, root, layouts, notes
        self._blocks: list[Block] = []
        self._block = Block()
        self._words: list[str] = []
        self._tail = ""  # the end of the block's text so far
        self._levels = [0]
        self._counts: dict[Element, int] = {}  # the next number of each list
        self._number = ""  # for the next block
        self._line = 0
        self._is_apart = False  # the next text may not touch the last
        self._waiting: Block | None = None  # a picture or an initial, which the next text explains

    def read(self) -> list[Block]:
        walk, taken = etree.iterwalk(self._root, events=("start", "end")), None
        for event, element in walk:
            self._line = max(self._line, element.sourceline or 0)
            if event == "end":
                if element is not taken:
                    self._leave(element)
                self._add_text(element.tail, element.getparent())
            elif self._take_whole(element):
                walk.skip_subtree()
                taken = element
            else:
                self._enter(element)
        self._end_block()
        self._stop_waiting()
        return self._blocks

    @cached_property
    def _sample(self) -> str:
        """Enough of its text to show its language."""
        paragraphs = (each for each, _ in zip(self._root.iter("p"), range(20), strict=False))
        return " ".join(words_in(each)[:200] for each in paragraphs)

    @cached_property
    def _is_drawn(self) -> bool:
        """Whether all of its words are in drawings, as in a picture book."""
        outside = "//body//text()[normalize-space()][not(ancestor::svg)]"
        has_text = self._root.find(".//text") is not None
        return self._path.endswith(".svg") or (has_text and not self._root.xpath(outside))

    @cached_property
    def _is_english(self) -> bool:
        return is_english(self._sample)

    def _enter(self, element: Element) -> None:
        if element.tag in _BLOCKS:
            self._end_block()
            self._levels.append(_HEADINGS.get(element.tag, self._levels[-1]))
        self._block.ids += _ids_of(element)
        if element.tag == "li" and element.getparent().tag == "ol":
            self._number = self._number_item(element, element.getparent())
        elif element.tag == "hr":
            self._blocks.append(Block())
        elif element.tag in ("td", "th"):
            self._start_cell()
        elif self._stands_apart(element):
            self._add(" ")
        elif element.tag in _UNJOINED or (_is_link(element) and words_in(element).isdigit()):
            self._is_apart = True
        elif self._shift(element) == "sub":  # but H2O is one word
            self._is_apart = not (self._tail[-1:].isalpha() and words_in(element).isdigit())
        if _is_link(element):
            self._block.opens_with_link |= not self._tail
            self._block.links.append((words_in(element), resolve(self._path, element.get("href"))))
        self._is_apart |= self._has_margin(element, "left")
        self._add_text(element.text, element)

    def _leave(self, element: Element) -> None:
        if element.tag in _BLOCKS:
            self._end_block()
            self._levels.pop()
            if element.tag == "li":
                self._number = ""
        elif self._stands_apart(element):
            self._add(" ")
        elif element.tag in _UNJOINED:
            self._is_apart = True
        elif self._shift(element) == "sub":
            self._is_apart = not (
                words_in(element).isdigit() and (element.tail or "")[:1].isalpha()
            )
        self._is_apart |= self._has_margin(element, "right")

    def _take_whole(self, element: Element) -> bool:
        """Deal with an element that is not read as the text in it, if it is one."""
        tag = element.tag
        if tag in _NO_TEXT or (tag == "title" and element.getparent().tag == "head"):
            return True
        if reason := self._reason(element):
            self._leave_out(element, reason)
            return True
        if tag == "img":
            self._picture(element)
        elif tag in ("td", "th") and (sign := words_in(element)) and sign in set(TICKS + CROSSES):
            self._start_cell()
            self._add(yes_or_no(sign in TICKS, self._sample))
        elif tag == "math":
            self._add_apart(self._formula(element))
        elif tex := _tex_in(element):
            self._add_apart(say_tex(tex, self._is_english))
        elif tag in _BLOCKS and self._floats(element) and _INITIAL.fullmatch(words_in(element)):
            self._end_block()
            self._stop_waiting()
            self._waiting = Block(words_in(element), self._line)
        elif self._shift(element) != "sup" or not self._raised(element):
            return False
        self._block.ids += (name for inner in element.iter() for name in _ids_of(inner))
        return True

    def _reason(self, element: Element) -> Reason | None:
        tag, classes, layout = element.tag, element.get("class", ""), self._layout(element)
        reasons = [MARKED[name] for name in sorted(types_of(element)) if name in MARKED]
        if tag not in ("html", "body"):
            named = filter(None, map(_CLASS.fullmatch, classes.split()))
            reasons += [Reason[str(found.lastgroup)] for found in named]
        if tag == "nav":
            reasons.append(Reason.CONTENTS)
        is_page = tag in ("span", "a") and not _is_link(element) and _PAGE_NAME.search(classes)
        if is_page and _NUMBER.fullmatch(words_in(element)):
            return Reason.PAGE_NUMBER
        if reason := next((each for each in reasons if self._holds(each, element)), None):
            return reason
        if tag not in ("html", "body") and self._is_hidden(element):
            return Reason.HIDDEN
        if tag == "pre" and element.find("code") is not None:
            return Reason.CODE
        if tag == "svg" and (self._is_drawn or element.xpath(".//foreignobject")):
            return None
        is_in_margin = layout.get("float") == "right" or layout.get("position") == "absolute"
        if is_in_margin and not self._levels[-1] and words_in(element).isdigit():
            return Reason.LINE_NUMBER
        return Reason.NOTE if self._is_linked_mark(element) else _TAGS.get(tag)

    def _holds(self, reason: Reason, element: Element) -> bool:
        """Some books put prose within what they mark as a number, or as their contents."""
        if reason is Reason.PAGE_NUMBER:
            words = words_in(element)
            return len(words) < _PAGE_NUMBER_LENGTH or _NUMBER.fullmatch(words) is not None
        if reason is Reason.LINE_NUMBER:
            return not self._levels[-1] and _NUMBER.fullmatch(words_in(element)) is not None
        if reason is Reason.CONTENTS and element.tag not in _HEADINGS:
            texts = (words_in(p) for p in element.iter("p") if p.find(".//a[@href]") is None)
            return not any(_letters(text) > _PROSE_LETTERS for text in texts)
        return reason is not Reason.CONTENTS

    def _is_hidden(self, element: Element) -> bool:
        layout = self._layout(element)
        if layout.get("display", "none" if element.get("hidden") is not None else "") == "none":
            return True
        if layout.get("visibility") not in ("hidden", "collapse"):
            return False
        return all(self._layout(inner).get("visibility") != "visible" for inner in element.iter())

    def _is_linked_mark(self, element: Element) -> bool:
        """Of a note, with no label."""
        if _is_link(element):
            is_raised = any(self._shift(inner) == "sup" for inner in element.iter())
        elif self._shift(element) == "sup" and any(map(_is_link, element.iter("a"))):
            is_raised = True
        else:
            return False
        words = words_in(element)
        if is_raised:
            return RAISED_MARK.fullmatch(words) is not None
        # A note links back to its mark, which so has a name. "Turn to [13]" has none.
        last = element.getprevious()
        is_named = _ids_of(element) or (last is not None and not last.tail and _ids_of(last))
        if words.isdigit():
            return bool(is_named and self._tail[-1:].strip() and AFTER_PROSE.search(self._tail))
        is_in_sentence = words[1:-1].isdigit() and _BEFORE_WORD.search(self._tail)
        return bool(NOTE_MARK.fullmatch(words) and (is_named or not is_in_sentence))

    def _leave_out(self, element: Element, reason: Reason) -> None:
        block = Block(_all_words(element), self._line, reason)
        ids = [name for inner in element.iter() for name in _ids_of(inner)]
        if element.tag in _BLOCKS:
            self._end_block()
            # A chapter may start at a hidden heading or a page break, but not at a note.
            (block if reason in (Reason.NOTE, Reason.CONTENTS) else self._block).ids += ids
            self._blocks.append(block)
            return
        block.is_inline = True
        self._blocks.append(block)
        self._block.ids += ids
        self._is_apart |= bool(block.text) and reason not in (Reason.HIDDEN, Reason.ALTERNATIVE)
        if reason is Reason.NOTE and not self._tail:
            self._block.opens_with_link = True
        elif reason is Reason.NOTE:
            links = filter(_is_link, element.iter("a"))
            self._notes.update(resolve(self._path, link.get("href")) for link in links)

    def _raised(self, element: Element) -> bool:
        """Read a note's mark, a power or such. False for one that just goes on with its word."""
        kind = judge_raised(self._tail, words_in(element), element.tail or "")
        if kind is Raised.JOINED:
            return False
        if kind is Raised.CENTS:
            self._add("." * (self._tail[-1] != ".") + words_in(element))
        elif kind is Raised.NOTE:
            self._leave_out(element, Reason.NOTE)
        elif kind is Raised.APART:
            self._add_apart(_all_words(element))
        else:
            power = _power(_all_words(element), self._is_english)
            self._add(power)
            self._is_apart = True
        return True

    def _formula(self, math: Element) -> str:
        if not _NO_ALTERNATIVE.fullmatch(words := " ".join(math.get("alttext", "").split())):
            return self._said(words)
        return say_mathml(math, self._is_english) if len(math) else words_in(math)

    def _said(self, alternative: str) -> str:
        is_tex = _TEX.search(alternative) is not None
        return say_tex(alternative.strip("$"), self._is_english) if is_tex else alternative

    def _picture(self, image: Element) -> None:
        """Its description is read where it stands for a letter, a word or a heading."""
        self._stop_waiting()
        words, before = " ".join(clean_text(image.get("alt", "")).split()), self._tail.rstrip()
        is_in_line = not (self._floats(image) or self._layout(image).get("display") == "block")
        is_word = is_in_line and before and not ends_in_stop(before)
        if _NO_DESCRIPTION.fullmatch(words):
            self._blocks.append(Block(words, self._line, Reason.IMAGE, is_inline=True))
            self._is_apart = True
        elif is_word and len(words) == 1:
            self._add(words)
        elif is_word or (self._levels[-1] and not before and not words_in(image.getparent())):
            self._add_apart(self._said(words))
        else:
            self._waiting = Block(words, self._line, Reason.IMAGE, is_inline=True)
            self._is_apart = True

    def _after_waiting(self, waiting: Block, text: str) -> str:
        """`text`, with the picture or the initial before it if that belongs to its sentence."""
        words, rest = waiting.text, text.lstrip()
        is_lower = rest[0].islower()
        if _INITIAL.fullmatch(words):
            goes_on = (waiting.is_inline and rest == text) or rest[:2].isupper()
            if is_lower or (goes_on and rest[0] != words[-1]):
                self._waiting = None
                return words + (text if words[-1] in "AIO" and waiting.is_inline else rest)
        elif is_lower and waiting.is_inline:
            self._waiting = None
            return f"{self._said(words)} {rest}"
        self._stop_waiting()
        return text

    def _stop_waiting(self) -> None:
        if self._waiting:
            self._waiting.is_inline = self._waiting.reason is not None
            self._blocks.append(self._waiting)
        self._waiting = None

    def _add_text(self, text: str | None, parent: Element) -> None:
        """TeX is found as in Markdown, and so not in code."""
        text, at = text or "", 0
        for start in (mark.start() for mark in _TEX_START.finditer(text)):
            if start < at:
                continue
            before = text[start - 1] if start else self._tail[-1:]
            formula = find_formula(text[start : start + MAX_FORMULA_LENGTH], before, True)
            if formula and formula.length and not _is_code(parent):
                self._add(text[at:start])
                self._add_apart(say_tex(formula.tex, self._is_english))
                at = start + formula.length
        self._add(text[at:])

    def _add_apart(self, text: str) -> None:
        self._is_apart = True
        self._add(text)
        self._is_apart = True

    def _add(self, text: str | None) -> None:
        if not text or (text.isspace() and not self._tail):
            return
        if self._waiting and not text.isspace():
            text = self._after_waiting(self._waiting, text)
        if self._is_apart and _FUSES.match(self._tail[-1:] + text[0]):
            text = f" {text}"
        if not self._tail:
            self._block.line = self._line
            self._block.opens_with_link |= NOTE_MARK.match(text.lstrip()) is not None
        self._words.append(text)
        self._line += text.count("\n")
        self._tail, self._is_apart = (self._tail + text[-40:])[-40:], False

    def _start_cell(self) -> None:
        if self._tail:
            while not (last := self._words.pop().rstrip()):
                pass
            self._words.append(last)
            self._add(", " if last[-1].isalnum() else " ")

    def _end_block(self) -> None:
        block, text = self._block, " ".join(clean_text("".join(self._words)).split())
        self._words, self._tail = [], ""
        if self._waiting:
            self._waiting.is_inline = False
        if not text:
            block.links, block.opens_with_link = [], False
            return  # its ids lead to the next
        self._block = Block()
        block.text, block.level = text, self._levels[-1]
        block.number, self._number = self._number, ""
        is_target = any((self._path, name) in self._notes for name in block.ids)
        if not block.level and is_target and (block.opens_with_link or text[0].isdigit()):
            block.reason = Reason.NOTE
        elif not block.level and block.opens_with_link and text.isdigit():
            block.reason = Reason.PAGE_NUMBER
        self._blocks.append(block)

    def _layout(self, element: Element) -> Layout:
        return self._layouts.get(element, {})

    def _floats(self, element: Element) -> bool:
        return self._layout(element).get("float") in ("left", "right")

    def _shift(self, element: Element) -> str:
        """`sup` or `sub`, for text that is raised or lowered."""
        if element.tag in ("sup", "sub"):
            return element.tag
        is_inline = element.tag not in _BLOCKS and element.tag not in ("td", "th")
        layout = self._layout(element) if is_inline else {}
        if not layout:
            return ""
        alignment = layout.get("vertical-align", "")
        is_moved_up = layout.get("position") == "relative" and layout.get("top", "")[:1] == "-"
        # An initial or a box is aligned in these ways too, so they raise only a figure.
        is_box = "float" in layout or "display" in layout
        if (is_moved_up or _LIFTED.fullmatch(alignment)) and not is_box:
            return "sup" if _FIGURE.fullmatch(words_in(element)) else ""
        return {"super": "sup", "sub": "sub"}.get(alignment, "")

    def _has_margin(self, element: Element, side: str) -> bool:
        """Whether a space is shown on that side. An initial still belongs to its word."""
        layout = self._layout(element)
        is_wide = layout.get(f"margin-{side}") or layout.get(f"padding-{side}")
        if not is_wide or element.tag in _BLOCKS or self._floats(element):
            return False
        is_initial = side == "right" and _INITIAL.fullmatch(self._tail.strip())
        return not is_initial or _NEW_WORD.match(element.tail or "") is not None

    def _number_item(self, item: Element, items: Element) -> str:
        """What an ordered list shows before it. A Roman numeral is said as its number."""
        step = -1 if "reversed" in items.attrib else 1
        if items not in self._counts:
            first = len(items.findall("li")) if step < 0 else 1
            self._counts[items] = _integer(items.get("start"), first)
        number = _integer(item.get("value"), self._counts[items])
        self._counts[items] = number + step
        styles = (self._layout(e).get("list-style", e.get("type")) for e in (item, items))
        style = next(filter(None, styles), "")
        if (
            _UNNUMBERED.search(style)
            or self._layout(item).get("display", "list-item") != "list-item"
        ):
            return ""
        is_letter = _LETTERED.search(style) and 1 <= number <= len(ascii_uppercase)
        return f"{ascii_uppercase[number - 1] if is_letter else number}."

    def _stands_apart(self, element: Element) -> bool:
        """Whether it is shown on a line or in a box of its own. An initial belongs to its word."""
        if element.tag in _APART or not self._layouts:
            return element.tag in _APART
        layout, outer = self._layout(element), self._layout(element.getparent()).get("display", "")
        display = layout.get("display", "inline")
        is_boxed = self._floats(element) or layout.get("position") == "absolute"
        if is_boxed or display.startswith("inline-") or outer.endswith(("flex", "grid")):
            words, goes_on = words_in(element), (element.tail or "")[:1].islower()
            return _letters(words) > 1 + (goes_on and words.istitle()) or words.isdigit()
        return display.startswith(("block", "flex", "flow", "grid", "list-item", "table"))


@lru_cache(maxsize=256)
def _power(exponent: str, in_english: bool) -> str:
    return say_tex(f"x^{{{exponent}}}", in_english).removeprefix("x")


def _tex_in(element: Element) -> str | None:
    """Pandoc, Sphinx and MkDocs leave TeX for a script to set."""
    if len(element) or {"math", "arithmatex"}.isdisjoint(element.get("class", "").split()):
        return None
    found = _DELIMITED_TEX.fullmatch(words_in(element))
    return found[found.lastindex or 0] if found else None


def _all_words(element: Element) -> str:
    """Those of its pictures too. Elements that may be lines apart don't run together."""
    texts = []
    for event, inner in etree.iterwalk(element, events=("start", "end")):
        texts.append(" " * (inner.tag in _BLOCKS or inner.tag in _APART or inner.tag == "sup"))
        if event == "start" and inner.tag not in _NO_TEXT:
            texts += f" {inner.get('alt', '')} " * (inner.tag == "img"), inner.text or ""
        elif event == "end" and inner is not element:
            texts.append(inner.tail or "")
    return " ".join(clean_text("".join(texts)).split())


def _integer(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch(r" *-?\d{1,9} *", text) else default


def _letters(text: str) -> int:
    return len(_LETTER.findall(text))


def _is_code(element: Element) -> bool:
    return any(each.tag in _CODE for each in (element, *element.iterancestors()))


def _is_link(element: Element) -> bool:
    return element.tag == "a" and is_internal(element.get("href"))


def _ids_of(element: Element) -> list[str]:
    return [name for name in (element.get("id"), element.get("name")) if name]
