"""From text to passages, by the reader that the server uses. They then hold no markup."""

import html
import math
import re
from collections.abc import Iterable
from itertools import groupby

import regex

from vllm_voxtalker.book.manuscript import Gap, Passage
from vllm_voxtalker.book.read.pages import Block
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.markup.inlines import EMOJI
from vllm_voxtalker.text.prose import BEFORE_HEADING, HEADING, PARAGRAPH, RULE, Prose
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import PARAGRAPH_PAUSE, Pause, Piece
from vllm_voxtalker.text.sections import Sections
from vllm_voxtalker.text.tracing import Traced

# A server's piece, by default. So a passage is one take, and its times suit a subtitle.
PASSAGE_WORDS = 30

_SUB = re.compile(r"<sub\s", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")
_EMOJI_RUN = regex.compile(rf"(?: ?{EMOJI.pattern})+(?P<before_word>(?=\w))?", regex.V1)


def read_script(content: str, markup: bool) -> tuple[str | None, list[Passage], float]:
    """The description, the passages, and the seconds of a stated pause after the last."""
    reader = Reader(ReadingOptions(markup, max_total_pause_seconds=math.inf))
    reader.feed(content)
    reader.flush()
    passages, closing = _passages(reader.read(lambda _: PASSAGE_WORDS), content)
    return reader.description, passages, closing


def read_blocks(blocks: list[Block]) -> list[Passage]:
    """Prose in which no character is a mark."""
    prose, sections, at = Prose(), Sections("none"), 0
    for block in blocks:
        if not has_speech(text := without_emoji(block.text)):
            prose.join(RULE)
            continue
        if block.level:
            prose.join(BEFORE_HEADING)
        prose.write(Traced.copied(text, at))
        prose.end_block(HEADING if block.level else PARAGRAPH)
        at += len(text)
    for written in prose.collect():
        if isinstance(written, Traced):
            sections.add(written)
        else:
            sections.join(written)
    sections.end(is_blank=False)
    return _passages(iter(lambda: sections.take(lambda _: PASSAGE_WORDS, ""), None), "")[0]


def without_emoji(text: str) -> str:
    """For text that has no markup, and so doesn't pass through the reader."""
    return _EMOJI_RUN.sub(lambda run: " " * (run["before_word"] is not None), text).strip()


def _gap_of(pause: Pause | None) -> Gap:
    if pause is None:
        return Gap()
    if pause.is_exact:
        return Gap(seconds=pause.seconds)
    return Gap(pause.seconds / PARAGRAPH_PAUSE.seconds)


def _passages(script: Iterable[Piece | Pause], content: str) -> tuple[list[Passage], float]:
    passages, pause = [], None
    has_aliases = _SUB.search(content) is not None
    for part in script:
        if isinstance(part, Pause):
            pause = part
            continue
        written = _written(part.source, content if has_aliases else None)
        passages.append(Passage(part.text, written, _gap_of(pause), part.voice, span=part.span))
        pause = None
    return passages, _gap_of(pause).seconds or 0


def _written(said: Traced, content: str | None) -> str:
    """Without the stop that a heading was given, and with each alias's own words."""
    if said.starts[-1] == said.ends[-1]:
        said = said[:-1]
    if content is None:
        return said.text
    words = []
    for (start, end), run in groupby(enumerate(said.text), lambda at: _span_at(said, at[0])):
        source = clean_text(html.unescape(_TAG.sub("", content[start:end])))
        words.append(source if has_speech(source) else "".join(letter for _, letter in run))
    return " ".join("".join(words).split())


def _span_at(said: Traced, index: int) -> tuple[int, int]:
    return said.starts[index], said.ends[index]
