"""What a Markdown book has for the eye alone: its notes and its table of contents."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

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
