"""What Markdown says of a book as a whole: its front matter, and where its chapters start."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.book.manuscript import Passage
from vllm_voxtalker.book.read.cover import as_cover
from vllm_voxtalker.client.outcome import CommandError, tell

_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n(?=[\w-]+:)(.{0,20000}?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL
)
_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable("inline")


def split_front_matter(content: str, file: Path) -> tuple[Tags, str]:
    if not (found := _FRONT_MATTER.match(content)):
        return Tags(), content
    try:
        fields = yaml.load(found[1], yaml.BaseLoader)  # in which every value is text
    except (yaml.YAMLError, RecursionError) as error:
        raise CommandError(f"{file}: its front matter is not YAML: {error}") from error
    if not isinstance(fields, dict):
        return Tags(), content
    fields = {name.lower(): value for name, value in fields.items()}

    def field(*names: str) -> str | None:
        value = next((fields[name] for name in names if name in fields), "")
        values = value if isinstance(value, list) else [value]
        texts = (each.get("name") if isinstance(each, dict) else each for each in values)
        return ", ".join(" ".join(text.split()) for text in texts if isinstance(text, str)) or None

    cover = field("cover", "cover-image", "cover_image")
    tags = Tags(field("title"), field("author", "authors"), cover=_cover(file, cover))
    return tags, content[found.end() :]


def with_chapters(content: str, passages: list[Passage]) -> tuple[str | None, list[Passage]]:
    """The title, if one heading stands over all the rest, and the passages with their chapters.

    Chapters start at the highest level of heading that is used twice, and at any above it.
    """
    starts = [0, *accumulate(len(line) + 1 for line in content.split("\n"))]
    headings: dict[int, tuple[int, str]] = {}  # by passage, the level and the words
    index = 0
    for token in _BLOCKS.parse(content):
        if token.type != "heading_open" or token.level or not token.map:
            continue
        while index < len(passages) and passages[index].span[1] <= starts[token.map[0]]:
            index += 1
        first = index
        while index < len(passages) and passages[index].span[0] < starts[token.map[1]]:
            index += 1
        if words := " ".join(passage.written for passage in passages[first:index]):
            headings[first] = int(token.tag[1]), words
    counts = Counter(level for level, _ in headings.values())
    lowest = min((level for level in counts if counts[level] > 1), default=6)
    level, title = headings.get(0, (0, None))
    passages = passages.copy()
    for first, (its_level, words) in headings.items():
        if its_level <= lowest:
            passages[first] = replace(passages[first], chapter=words)
    return title if counts[level] == 1 and level == min(counts) else None, passages


def _cover(file: Path, name: str | None) -> bytes | None:
    """A fault in the cover is no reason to refuse the book."""
    if name is None:
        return None
    try:
        if not (path := file.parent / name).is_file():
            raise CommandError(f"{path} is not a file.")
        return as_cover(path.read_bytes(), path)
    except (CommandError, OSError) as error:
        tell(f"The cover is left out: {error}")
        return None


_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference"])
_NOTE = re.compile(r" {0,3}\[\^[^\]\s]+\]:")
_PLACEHOLDER = re.compile(r"\[toc\]|\[\[_?toc_?\]\]", re.IGNORECASE)
_ENTRY = re.compile(r"\[[^\[\]]+\]\((?:[^():#]+\.md|(?=#))(?:#[^()]*)?\)")


def without_apparatus(content: str) -> str:
    """It is overwritten with spaces, so that all the rest keeps its place."""
    lines = content.split("\n")
    heading, has_lost_text, is_in_note = None, False, False

    def blank(start: int, stop: int) -> None:
        lines[start:stop] = [" " * len(line) for line in lines[start:stop]]

    for opening, texts in _blocks(_BLOCKS.parse(content)):
        assert opening.map is not None
        start, stop = opening.map
        if opening.type == "heading_open":
            # Of a section of notes or of contents, only its heading is left.
            if heading and heading.map and has_lost_text and opening.tag <= heading.tag:
                blank(*heading.map)
            heading, has_lost_text, is_in_note = opening, False, False
            continue
        if opening.type == "paragraph_open":
            first = next((at for at in range(start, stop) if _NOTE.match(lines[at])), stop)
        else:
            first = start if is_in_note and opening.type == "code_block" else stop
        is_in_note = first < stop
        if _is_contents(opening, texts):
            first = start
        blank(first, stop)
        has_lost_text = True
        if first > start:
            heading = None
    if heading and heading.map and has_lost_text:
        blank(*heading.map)
    return "\n".join(lines)


def _blocks(tokens: list[Token]) -> Iterator[tuple[Token, list[str]]]:
    """The token that opens each outermost block, and the texts within."""
    texts: list[str] = []
    for token in tokens:
        if token.level == 0 and token.nesting >= 0:
            opening, texts = token, []
        if token.type == "inline":
            texts.append(token.content)
        if token.level == 0 and token.nesting <= 0:
            yield opening, texts


def _is_contents(opening: Token, texts: list[str]) -> bool:
    """A list of nothing but links within the book, or the mark for where a tool is to put one."""
    if opening.type == "paragraph_open":
        return _PLACEHOLDER.fullmatch(texts[0]) is not None
    is_list = opening.type in ("bullet_list_open", "ordered_list_open")
    return is_list and len(texts) > 1 and all(map(_ENTRY.fullmatch, texts))
