"""EPUB 2 and 3, and a lone HTML page: the reading order, the contents, and the book's tags."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.book.read.archive import MOST_FILE_BYTES, Archive, open_archive, resolve
from vllm_voxtalker.book.read.chapters import BookPages
from vllm_voxtalker.book.read.cover import as_cover
from vllm_voxtalker.book.read.pages import MARKED, Anchor, Element, Page, parse, types_of, words_in
from vllm_voxtalker.book.read.styles import MOST_STYLE_BYTES, Stylesheets
from vllm_voxtalker.client.left_out import LeftOut
from vllm_voxtalker.client.manuscript import Text
from vllm_voxtalker.client.outcome import CommandError, tell
from vllm_voxtalker.text.omissions import Reason

_CONTAINER = "META-INF/container.xml"
_MOST_FALLBACKS = 8


def read_epub(file: Path) -> list[Text]:
    """A text for each chapter."""
    with open_archive(file) as archive:
        package = _Package(archive)
        is_read = package.pages()
        pages = BookPages({}, dict(package.contents()), dict(package.marked()))
        if 2 * sum(archive.has(path) for path, _ in pages.entries) <= len(pages.entries):
            pages.entries = {}  # most of them lead nowhere
        tags = Tags(package.title() or file.stem, package.author(), cover=package.cover())
        styles = Stylesheets(lambda path: archive.read(path) if archive.has(path) else None, file)
        notes = set[Anchor]()
        for path in is_read:
            root = _parse(archive, path)
            pages.blocks[path] = Page(path, root, styles.layouts(root, path), notes).read()
            for block in pages.blocks[path] if not is_read[path] else ():
                block.reason = block.reason or Reason.NOT_IN_ORDER
    pages.entries = {to: title for to, title in pages.entries.items() if is_read.get(to[0])}
    texts = _texts(pages, file.stem, str(file), tags)
    left_out = tuple(pages.left_out(lambda path: f"{file}, {path}"))
    return _with_first(texts, left_out, file if tags.cover else None)


def read_html(file: Path, source: str, content: str) -> list[Text]:
    """A text for each chapter. Its stylesheets are looked for beside `file`."""

    def load(path: str) -> bytes | None:
        if not (sheet := file.parent / path).is_file():
            return None
        with sheet.open("rb") as opened:
            return opened.read(MOST_STYLE_BYTES + 1)

    if len(content) > MOST_FILE_BYTES:
        raise CommandError(f"{source} is too large: it is over {MOST_FILE_BYTES >> 20} MB.")
    root, name = parse(content, f"{source} is damaged"), file.name
    try:
        layouts = Stylesheets(load, source).layouts(root, name)
        pages = BookPages({name: Page(name, root, layouts, set()).read()})
    except RecursionError:
        raise CommandError(f"{source} is damaged: its parts are nested too deeply.") from None
    title = next(map(words_in, root.iterfind("head/title")), None)
    author = next((meta.get("content") for meta in root.iterfind(".//meta[@name='author']")), None)
    texts = _texts(pages, file.stem, source, Tags(title or file.stem, author))
    return _with_first(texts, tuple(pages.left_out(lambda _: source)), None)


def cover_of(file: Path) -> bytes | None:
    with open_archive(file) as archive:
        return _Package(archive).cover()


def _texts(pages: BookPages, stem: str, source: str, tags: Tags) -> list[Text]:
    chapters, texts = pages.chapters(tags.title or ""), []
    for number, chapter in enumerate(chapters, 1):
        first, *rest = chapter.passages()
        texts.append(
            Text(
                f"{stem}-{number:0{max(2, len(str(len(chapters))))}}",
                f"{source}, in {chapter.title!r}",
                (replace(first, chapter=chapter.title), *rest),
                tags=replace(tags, title=chapter.title, album=tags.title),
            )
        )
    return texts


def _with_first(texts: list[Text], left_out: tuple[LeftOut, ...], cover: Path | None) -> list[Text]:
    first, *rest = texts or [Text("", "", ())]
    return [replace(first, left_out=left_out, cover_file=cover), *rest]


def _parse(archive: Archive, path: str) -> Element:
    return parse(archive.text(path), f"{archive.file} is damaged: {path}")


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

    def pages(self) -> dict[str, bool]:
        """Every page, and whether it is in the reading order, in which those come."""
        pages: dict[str, bool] = {}
        for reference in self._all("itemref"):
            if (item := self._items.get(reference.get("idref"))) is None:
                fault = f"its spine names {reference.get('idref')!r}, and its manifest does not"
                raise self._archive.refusal(f"is damaged: {fault}")
            if path := self._page_for(item):
                is_read = reference.get("linear") != "no"
                if is_read or self._archive.has(path):
                    pages[path] = is_read or pages.get(path, False)  # once, however it is listed
        for item in self._items.values():
            path = self._target(item)[0]
            if _is_html(item) and "nav" not in _properties(item) and self._archive.has(path):
                pages.setdefault(path, False)
        self._archive.check_size(pages)
        return pages

    def marked(self) -> Iterator[tuple[Anchor, Reason]]:
        """By EPUB 2's guide, and by EPUB 3's landmarks."""
        for reference in self._all("reference[@href]"):
            if reason := MARKED.get(reference.get("type", "").removeprefix("other.")):
                yield self._target(reference), reason
        for path, _ in map(self._target, self._with_property("nav")):
            yield (path, ""), Reason.CONTENTS
            navs = _parse(self._archive, path).iter("nav") if self._archive.has(path) else ()
            for nav in (nav for nav in navs if "landmarks" in types_of(nav)):
                for link in nav.iterfind(".//a[@href]"):
                    reasons = (MARKED[name] for name in types_of(link) if name in MARKED)
                    yield from ((resolve(path, link.get("href")), reason) for reason in reasons)

    def contents(self) -> Iterator[tuple[Anchor, str]]:
        """EPUB 3's if there is one, and else EPUB 2's."""
        navs = self._with_property("nav")
        ncxs = [item for item in self._items.values() if "dtbncx" in item.get("media-type", "")]
        paths = [self._target(item)[0] for item in navs + ncxs]
        if not (path := next(filter(self._archive.has, paths), None)):
            return
        is_nav = paths.index(path) < len(navs)
        links = _nav_links(_parse(self._archive, path)) if is_nav else self._ncx_links(path)
        shown = {self._target(item)[0]: item for item in self._all("item[@href][@fallback]")}
        for link, title in links:
            page, name = resolve(path, link)
            if page in shown and (fallback := self._page_for(shown[page])) not in (None, page):
                page, name = str(fallback), ""
            if title:
                yield (page, name), title

    def _page_for(self, item: Element) -> str | None:
        """A picture or a drawing in the spine may have a page to fall back on."""
        other: Element | None = item
        for _ in range(_MOST_FALLBACKS):
            if other is not None and _is_html(other):
                return self._target(other)[0]
            other = None if other is None else self._items.get(other.get("fallback", ""))
        kind = item.get("media-type", "")
        is_text = not kind.startswith(("image/", "audio/", "video/")) or "svg" in kind
        return self._target(item)[0] if is_text else None

    def _ncx_links(self, path: str) -> Iterator[tuple[str, str]]:
        for point in self._archive.xml(path).iter("{*}navPoint"):
            link, label = point.find("{*}content[@src]"), point.find("{*}navLabel")
            if link is not None and label is not None:
                yield link.get("src"), words_in(label)

    def _image_on_cover_page(self) -> str | None:
        for reference in self._all("reference[@type='cover'][@href]"):
            page = self._target(reference)[0]
            for image in _parse(self._archive, page).iter("img", "image"):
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
        return [item for item in self._items.values() if name in _properties(item)]

    def _target(self, element: Element) -> Anchor:
        return resolve(self._path, element.get("href"))

    def _all(self, pattern: str) -> list[Element]:
        return self._root.findall(f".//{{*}}{pattern}")


def _nav_links(root: Element) -> Iterator[tuple[str, str]]:
    navs = sorted(root.iter("nav"), key=lambda nav: "toc" not in types_of(nav))
    for link in navs[0].iterfind(".//a[@href]") if navs else ():
        yield link.get("href"), words_in(link)


def _is_html(item: Element) -> bool:
    return "html" in item.get("media-type", "")


def _properties(item: Element) -> list[str]:
    return item.get("properties", "").split()
