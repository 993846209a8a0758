"""The prose of an EPUB's page, without its notes, page numbers and tables of contents."""

import re
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import TypeAlias

from lxml import etree

from vllm_voxtalker.book.read.archive import Archive, is_internal, resolve
from vllm_voxtalker.text.cleaning import clean_text

Element: TypeAlias = etree._Element
Target = tuple[str, str]  # a file, and an id in it


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = _HEADINGS.keys() | _set(
    "address article aside blockquote body caption center dd details div dl dt figcaption figure "
    "footer header hgroup hr li main ol p pre section summary table tr ul"
)
_UNREAD_TAGS = _set(
    "annotation annotation-xml audio epub:case head nav rp rt script style svg svg:svg template "
    "title video"
)
# In epub:type, or after "doc-" in an ARIA role.
_UNREAD_TYPES = _set(
    "backlink endnote endnotes footnote footnotes index landmarks loi lot note noteref page-list "
    "pagebreak pagelist rearnote rearnotes toc toc-brief"
)
# EPUB 2 has no types, but its makers' tools agree on names for these things.
_UNREAD_CLASS = re.compile(
    r"(?:mso|sd|_id)?(?:foot|end)-?notes?(?:[-_]?(?:ref(?:erence)?|link|anchor|anc|text|back))?\d*"
    r"|noteref|fnanchor|(?:x-ebookmaker-)?page[-_]?(?:no|num|number)|linenum|toc|tocentry"
    r"|toctree-wrapper|headerlink|pg-boilerplate",
    re.IGNORECASE,
)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SIGN = r"(?:\d{1,4}|[a-z]|[ivx]{1,6}|[*†‡§¶]{1,3})"
_RAISED_MARK = re.compile(rf"[\[(]?{_SIGN}[\])]?", re.IGNORECASE)
_MARK = re.compile(rf"\[{_SIGN}\]|[*†‡§¶↩↑]{{1,3}}", re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"[\[{(]?(?:p(?:g|age)?\.? ?)?(?:\d+|[ivxlc]+)[\])}]?", re.IGNORECASE)
_PAGE_NUMBER_LENGTH = 12
_PAGE_NAME = re.compile(r"\bpage|\bpb\b", re.IGNORECASE)
_CDATA = re.compile(r"<!\[CDATA\[([^\]]*)\]\]>")
_LETTER = re.compile(r"[^\W\d_]")


@dataclass
class Block:
    """A paragraph or such. One with nothing to say, such as a rule, parts two scenes."""

    text: str = ""
    level: int = 0  # of a heading
    ids: list[str] = field(default_factory=list)  # that lead to it
    linked: int = 0  # how many of its letters are in links within the book
    opens_with_link: bool = False

    @property
    def is_link(self) -> bool:
        return not self.level and self.linked > 0.7 * len(_LETTER.findall(self.text))


def parse(archive: Archive, path: str) -> Element:
    """As HTML, which knows `&nbsp;` and forgives the faults that real books have."""
    text = _CDATA.sub(lambda data: data[1].replace("<", "&lt;"), archive.text(path))
    parser = etree.HTMLParser(
        remove_comments=True, remove_pis=True, huge_tree=True, encoding="utf-8"
    )
    root = etree.fromstring(text.encode() or b" ", parser)
    if faults := parser.error_log.filter_from_fatals():
        raise archive.refusal(f"is damaged: {path}: {faults[0].message.strip()}")
    return etree.Element("html") if root is None else root


def types_of(element: Element) -> set[str]:
    names = f"{element.get('epub:type', '')} {element.get('role', '')}".split()
    return {name.removeprefix("doc-") for name in names}


def words_in(element: Element) -> str:
    return " ".join(clean_text("".join(element.itertext())).split())


class Page:
    """`notes` has the targets of the notes' marks so far, and gains those of this page."""

    def __init__(self, path: str, notes: set[Target]) -> None:
        self._path = path
        self._notes = notes
        self._blocks: list[Block] = []
        self._block = Block()
        self._words: list[str] = []
        self._levels = [0]
        self._links = 0
        self._is_blank = True
        self._has_lost_blocks = False

    def read(self, root: Element) -> list[Block]:
        walk, unread = etree.iterwalk(root, events=("start", "end")), None
        for event, element in walk:
            if event == "end":
                if element is not unread:
                    self._leave(element)
                self._add(element.tail)
            elif self._is_unread(element):
                walk.skip_subtree()
                unread = element
                self._skip(element)
            else:
                self._enter(element)
        self._end_block()
        blocks = _without_contents(self._blocks)
        # Of a page of notes or of contents, only its heading is left.
        return [] if self._has_lost_blocks and all(block.level for block in blocks) else blocks

    def _enter(self, element: Element) -> None:
        if element.tag in _BLOCKS:
            self._end_block()
            self._levels.append(_HEADINGS.get(element.tag, self._levels[-1]))
        self._block.ids += _ids_of(element)
        if element.tag == "hr":
            self._blocks.append(Block())
        elif element.tag == "br":
            self._words.append("\n")
        elif element.tag in ("td", "th") and not self._is_blank:
            cell = "".join(self._words).rstrip()
            self._words = [cell, ", " if cell[-1].isalnum() else " "]
        self._links += _is_link(element)
        self._add(element.text)

    def _leave(self, element: Element) -> None:
        self._links -= _is_link(element)
        if element.tag in _BLOCKS:
            self._end_block()
            self._levels.pop()

    def _skip(self, element: Element) -> None:
        if element.tag in _BLOCKS or element.tag == "nav":
            self._end_block()
            self._has_lost_blocks |= len(words_in(element)) >= _PAGE_NUMBER_LENGTH
        else:
            # A chapter may start at a page break, and an unlabelled note at its own mark.
            for inner in element.iter():
                self._block.ids += _ids_of(inner)
                if not _is_link(inner):
                    continue
                if self._is_blank:
                    self._block.opens_with_link = True
                else:
                    self._notes.add(resolve(self._path, inner.get("href")))

    def _add(self, text: str | None) -> None:
        if not text:
            return
        self._words.append(text.replace("\n", " ").replace("\r", " "))
        if self._links:
            self._block.linked += len(_LETTER.findall(text))
        if self._is_blank and text.strip():
            self._is_blank = False
            self._block.opens_with_link |= bool(self._links or _MARK.match(text.strip()))

    def _end_block(self) -> None:
        block, text = self._block, clean_text("".join(self._words))
        self._words, self._is_blank = [], True
        if not text:
            return  # its ids lead to the next
        self._block = Block()
        is_target = any((self._path, name) in self._notes for name in block.ids)
        is_note = is_target and (block.opens_with_link or text[0].isdigit())
        is_number = block.opens_with_link and text.isdigit()  # of a page or a paragraph
        block.text, block.level = text, self._levels[-1]
        if block.level or not (is_note or is_number):
            self._blocks.append(block)
        else:
            self._has_lost_blocks = True

    def _is_unread(self, element: Element) -> bool:
        tag, classes = element.tag, element.get("class", "")
        if tag in _UNREAD_TAGS or element.get("hidden") is not None:
            return True
        types = types_of(element) & _UNREAD_TYPES
        if types == {"pagebreak"}:  # some books wrap a page's prose in its break
            return len(words_in(element)) < _PAGE_NUMBER_LENGTH
        if types or _HIDDEN.search(element.get("style", "")):
            return True
        if tag != "body" and any(map(_UNREAD_CLASS.fullmatch, classes.split())):
            return True
        if tag == "pre":
            return element.find("code") is not None
        if tag == "span" and _PAGE_NAME.search(classes):
            return _PAGE_NUMBER.fullmatch(words_in(element)) is not None
        return _is_mark(element)


def _is_mark(element: Element) -> bool:
    """Of a note, with no label. A raised number with no link may be a power, and is read."""
    if _is_link(element):
        is_raised = element.find(".//sup") is not None
    elif element.tag == "sup" and any(map(_is_link, element.iter("a"))):
        is_raised = True
    else:
        return False
    return (_RAISED_MARK if is_raised else _MARK).fullmatch(words_in(element)) is not None


def _is_link(element: Element) -> bool:
    return element.tag == "a" and is_internal(element.get("href"))


def _ids_of(element: Element) -> list[str]:
    return [name for name in (element.get("id"), element.get("name")) if name]


def _without_contents(blocks: list[Block]) -> list[Block]:
    """A run of blocks that are only links is a table of contents. Its heading goes with it."""
    runs = [list(run) for _, run in groupby(blocks, lambda block: block.is_link)]
    kept: list[Block] = []
    for run, after in zip_longest(runs, runs[1:]):
        if not run[0].is_link or len(run) == 1:
            kept += run
        elif kept and kept[-1].level and (after is None or 0 < after[0].level <= kept[-1].level):
            kept.pop()
    return kept
