"""EPUB 2 and 3: the reading order, the chapters, and the title, author and cover."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.book.read.archive import Archive, open_archive, resolve
from vllm_voxtalker.book.read.cover import as_cover
from vllm_voxtalker.book.read.pages import (
    Block,
    Element,
    Page,
    Target,
    parse,
    types_of,
    words_in,
)
from vllm_voxtalker.client.outcome import CommandError, tell
from vllm_voxtalker.text.cleaning import has_speech

_CONTAINER = "META-INF/container.xml"
# The contents' entries below this depth are sections, not chapters.
_DEPTH = 2
_UNREAD_GUIDES = {"toc", "notes", "endnotes", "footnotes", "index", "loi", "lot"}


@dataclass
class Chapter:
    title: str
    blocks: list[Block] = field(default_factory=list)


def read_epub(file: Path) -> tuple[Tags, list[Chapter]]:
    with open_archive(file) as archive:
        package = _Package(archive)
        paths, entries = package.reading_order(), dict(package.contents())
        if 2 * sum(archive.has(path) for path, _ in entries) <= len(entries):
            entries = {}  # most of them lead nowhere
        tags = Tags(package.title() or file.stem, package.author(), cover=package.cover())
        chapters, notes = [Chapter(tags.title or "")], set[Target]()
        for path in paths:
            blocks = Page(path, notes).read(parse(archive, path))
            if (path, "") in entries:
                chapters.append(Chapter(entries[path, ""]))
            for block in blocks:
                if title := _title_at(block, path, entries):
                    chapters.append(Chapter(title))
                chapters[-1].blocks.append(block)
    return tags, [each for each in chapters if any(has_speech(b.text) for b in each.blocks)]


def _title_at(block: Block, path: str, entries: dict[Target, str]) -> str | None:
    """With no contents to go by, the main headings start the chapters."""
    if not entries:
        return " ".join(block.text.split()) if 0 < block.level <= _DEPTH else None
    titles = [entries[path, name] for name in block.ids if (path, name) in entries]
    return titles[-1] if titles else None


class _Package:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        if not archive.has(_CONTAINER):
            raise archive.refusal(
                f"is a zip archive but no EPUB: it has no {_CONTAINER}. "
                "Save a document as an EPUB, Markdown or plain text"
            )
        rootfile = archive.xml(_CONTAINER).find(".//{*}rootfile[@full-path]")
        if rootfile is None:
            raise archive.refusal(f"is damaged: {_CONTAINER} names no package")
        self._path = resolve("", rootfile.get("full-path"))[0]
        self._root = archive.xml(self._path)
        self._items = {item.get("id"): item for item in self._all("item[@href]")}

    def title(self) -> str | None:
        titles = self._all("title")
        main = [title for title in titles if "main" in self._refinements(title, "title-type")]
        return next(filter(None, map(words_in, main + titles)), None)

    def author(self) -> str | None:
        """Not the translator or the illustrator, unless there is nobody else."""
        creators = self._all("creator")
        authors = [each for each in creators if self._refinements(each, "role") <= {"aut"}]
        return ", ".join(filter(None, map(words_in, authors or creators))) or None

    def cover(self) -> bytes | None:
        """A fault in the cover is no reason to refuse the book."""
        named = [self._items.get(meta.get("content")) for meta in self._all("meta[@name='cover']")]
        items = self._with_property("cover-image") + [item for item in named if item is not None]
        paths = [self._target(item)[0] for item in items if "image" in item.get("media-type", "")]
        try:
            path = paths[0] if paths else self._image_on_cover_page()
            return as_cover(self._archive.read(path), path) if path else None
        except CommandError as error:
            tell(f"The cover is left out: {error}")
            return None

    def reading_order(self) -> list[str]:
        unread = {self._target(item) for item in self._with_property("nav")}
        guides = self._all("reference[@href]")
        unread |= {self._target(each) for each in guides if each.get("type") in _UNREAD_GUIDES}
        paths: dict[str, None] = {}
        for reference in self._all("itemref"):
            if (item := self._items.get(reference.get("idref"))) is None:
                fault = f"its spine names {reference.get('idref')!r}, and its manifest does not"
                raise self._archive.refusal(f"is damaged: {fault}")
            is_page = not item.get("media-type", "").startswith(("image/", "audio/", "video/"))
            if is_page and reference.get("linear") != "no" and self._target(item) not in unread:
                paths[self._target(item)[0]] = None  # once, though its parts be listed apart
        self._archive.check_size(paths)
        return list(paths)

    def contents(self) -> Iterator[tuple[Target, str]]:
        """EPUB 3's if there is one, and else EPUB 2's."""
        navs = self._with_property("nav")
        ncxs = [item for item in self._items.values() if "dtbncx" in item.get("media-type", "")]
        paths = [self._target(item)[0] for item in navs + ncxs]
        if not (path := next(filter(self._archive.has, paths), None)):
            return
        is_nav = paths.index(path) < len(navs)
        links = _nav_links(parse(self._archive, path)) if is_nav else self._ncx_links(path)
        yield from ((resolve(path, link), title) for link, title in links if title)

    def _ncx_links(self, path: str) -> Iterator[tuple[str, str]]:
        for point in self._archive.xml(path).iter("{*}navPoint"):
            link, label = point.find("{*}content[@src]"), point.find("{*}navLabel")
            is_chapter = len(list(point.iterancestors("{*}navPoint"))) < _DEPTH
            if is_chapter and link is not None and label is not None:
                yield link.get("src"), words_in(label)

    def _image_on_cover_page(self) -> str | None:
        for reference in self._all("reference[@type='cover'][@href]"):
            page = self._target(reference)[0]
            for image in parse(self._archive, page).iter("img", "image"):
                return resolve(page, image.get("src") or image.get("xlink:href", ""))[0]
        return None

    def _refinements(self, element: Element, name: str) -> set[str]:
        """EPUB 2 has them as attributes, and EPUB 3 as elements of their own."""
        values = {value for key, value in element.items() if key.rpartition("}")[2] == name}
        for meta in self._all(f"meta[@property='{name}']"):
            if meta.get("refines") == f"#{element.get('id')}":
                values.add(words_in(meta))
        return values

    def _with_property(self, name: str) -> list[Element]:
        return [item for item in self._items.values() if name in item.get("properties", "").split()]

    def _target(self, element: Element) -> Target:
        return resolve(self._path, element.get("href"))

    def _all(self, pattern: str) -> list[Element]:
        return self._root.findall(f".//{{*}}{pattern}")


def _nav_links(root: Element) -> Iterator[tuple[str, str]]:
    navs = sorted(root.iter("nav"), key=lambda nav: "toc" not in types_of(nav))
    for link in navs[0].iterfind(".//a[@href]") if navs else ():
        if len(list(link.iterancestors("li"))) <= _DEPTH:
            yield link.get("href"), words_in(link)
