"""From a book's pages to its chapters, without its contents and what else its guide marks."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import regex

from vllm_voxtalker.book.read import outline
from vllm_voxtalker.book.read.pages import Anchor, Block
from vllm_voxtalker.client.left_out import LeftOut, count_words
from vllm_voxtalker.client.manuscript import PASSAGE_WORDS, Passage, passages_of
from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.markup.inlines import EMOJI
from vllm_voxtalker.text.omissions import Reason
from vllm_voxtalker.text.prose import BEFORE_HEADING, GLUE, HEADING, PARAGRAPH, RULE, Prose
from vllm_voxtalker.text.sections import Sections
from vllm_voxtalker.text.splitting import ends_in_stop
from vllm_voxtalker.text.tracing import Traced

_MOST_ENTRY_WORDS = 20
_SECTIONS = Reason.CONTENTS, Reason.INDEX, Reason.NOTE
_NAMES_NOTES = re.compile(
    r"(?i)(?:(?:foot|end)?notes|index|anmerkungen|notas|примечания|注[释釈]?)[.:]?"
)
_ITEM_NUMBER = re.compile(r"\d{1,3}\.")  # as a script's Markdown can have it
_EMOJI_RUN = regex.compile(rf"(?: ?{EMOJI.pattern})+(?P<before_word>(?=\w))?", regex.V1)


@dataclass
class Chapter:
    title: str
    blocks: list[Block] = field(default_factory=list)

    def passages(self) -> list[Passage]:
        """No character in a page is a mark, so it passes by the reader of markup."""
        prose, sections, at, headings = Prose(), Sections("none", has_chapters=True), 0, set[int]()
        for block in self.blocks:
            if not has_speech(text := without_emoji(block.text)):
                prose.join(RULE)
                continue
            if block.number:
                is_item = _ITEM_NUMBER.fullmatch(block.number) and not block.level
                text = block.number + (GLUE if is_item else " ") + text
            if block.level:
                prose.join(BEFORE_HEADING)
                headings.update(range(at + 1, at + len(text) + 1))
            prose.write(Traced.copied(text, at))
            prose.end_block(HEADING if block.level else PARAGRAPH)
            at += len(text) + 1
        for written in prose.collect():
            if isinstance(written, Traced):
                sections.add(written)
            else:
                sections.join(written)
        sections.end(is_blank=False)
        found, _ = passages_of(iter(lambda: sections.take(lambda _: PASSAGE_WORDS, ""), None))
        return [replace(each, is_heading=each.span[1] in headings) for each in found]


def without_emoji(text: str) -> str:
    """For text that has no markup, and so doesn't pass through the reader."""
    return _EMOJI_RUN.sub(lambda run: " " * (run["before_word"] is not None), text).strip()


@dataclass
class BookPages:
    """
    Attributes:
        blocks: Those of each page, in reading order.
        entries: The titles in the book's contents.
        marked: Where the parts start that the book marks as no prose.
    """

    blocks: dict[str, list[Block]]
    entries: dict[Anchor, str] = field(default_factory=dict)
    marked: dict[Anchor, Reason] = field(default_factory=dict)

    def chapters(self, first_title: str) -> list[Chapter]:
        """Also gives their reasons to the blocks that are left out for where they stand."""
        titles = {anchor: block.text for path in self.blocks for anchor, block in self._all(path)}
        titles |= self.entries
        listed = set(map(outline.squeezed, self.entries.values()))
        for path, blocks in self.blocks.items():
            _leave_out_contents(self._leave_out_marked(path), titles, listed)
            _leave_out_bare_headings(blocks, self.marked.get((path, "")) is Reason.CONTENTS)
        starts = self._headings() if not self.entries else {}
        chapters = [Chapter(first_title)]
        for path, blocks in self.blocks.items():
            if (path, "") in self.entries:
                chapters.append(Chapter(self.entries[path, ""]))
            for block in blocks:
                if title := starts.get(id(block)) or self._title_at(path, block):
                    chapters.append(Chapter(title))
                if not block.reason:
                    chapters[-1].blocks.append(block)
            # A page of contents or of rights gives no title to what follows it.
            is_front = any(block.reason in (Reason.CONTENTS, Reason.COPYRIGHT) for block in blocks)
            if is_front and chapters[1:] and not chapters[-1].blocks:
                chapters.pop()
        return [each for each in chapters if any(has_speech(b.text) for b in each.blocks)]

    def left_out(self, name_of: Callable[[str], str]) -> Iterator[LeftOut]:
        """A run of blocks with one reason is one omission."""
        for path, blocks in self.blocks.items():
            runs, last = list[list[Block]](), None
            for block in filter(lambda block: has_speech(block.text), blocks):
                if block.reason and last and block.reason is last.reason and not last.is_inline:
                    runs[-1].append(block)
                elif block.reason:
                    runs.append([block])
                last = block
            for run in runs:
                assert run[0].reason
                place = f"{name_of(path)}, line {run[0].line}"
                yield LeftOut.of(place, run[0].reason, " ".join(block.text for block in run))

    def _all(self, path: str) -> Iterator[tuple[Anchor, Block]]:
        blocks = [block for block in self.blocks[path] if block.text and not block.is_inline]
        yield from (((path, ""), block) for block in blocks[:1])
        yield from (((path, name), block) for block in blocks for name in block.ids)

    def _title_at(self, path: str, block: Block) -> str | None:
        titles = [self.entries[path, name] for name in block.ids if (path, name) in self.entries]
        return titles[-1] if titles else None

    def _headings(self) -> dict[int, str]:
        """With no contents to go by, the main headings start the chapters."""
        read = [block for page in self.blocks.values() for block in page if not block.reason]
        if sum(block.level > 0 for block in read) < 2:
            lines = [line for block in read for line in (block.text, "")]
            for index in outline.chapter_lines(lines):
                read[index // 2].level = read[index // 2].level or 2
        lowest = max(2, outline.chapter_level((block.level for block in read if block.level), 2))
        return {id(block): block.text for block in read if 0 < block.level <= lowest}

    def _leave_out_marked(self, path: str) -> list[tuple[Block, bool]]:
        """A marked part ends at the next chapter. Gives the rest, and which are contents."""
        reason, level, has_text, rest = self.marked.get((path, "")), 0, False, []
        for block in self.blocks[path]:
            is_heading = 0 < block.level <= (level or 6)
            if has_text and (is_heading or self._title_at(path, block)):
                reason = None
            for name in block.ids:
                if (path, name) in self.marked:
                    reason, level, has_text = self.marked[path, name], 0, False
            if block.text and not block.is_inline and not has_text:
                level, has_text = block.level, True
            if not block.reason and reason not in (None, Reason.CONTENTS):
                block.reason = reason
            elif not block.reason:
                rest.append((block, reason is not None))
        return rest


def _leave_out_contents(
    blocks: list[tuple[Block, bool]], titles: dict[Anchor, str], listed: set[str]
) -> None:
    """A run of links is a table of contents if it is marked, named or looks like one."""
    run: list[Block] = []
    before, is_marked = Block(), False
    for block, is_in_contents in [*blocks, (Block(), False)]:
        if not run:
            is_marked = is_in_contents or outline.names_contents(before.text)
        is_short = is_marked and count_words(block.text) <= _MOST_ENTRY_WORDS
        is_listed = is_short and (block.links or outline.squeezed(block.text) in listed)
        if block.text and not block.level and (block.is_link or is_listed):
            run.append(block)
            continue
        links = [(words, titles.get(to, "")) for each in run for words, to in each.links]
        is_after_prose = not before.level and ends_in_stop(before.text)
        is_trusted = is_marked and not is_after_prose and max(len(run), len(links)) > 1
        if is_trusted or outline.is_contents(links, is_after_prose):
            for each in run:
                each.reason = Reason.CONTENTS
        run, before = [], block


def _leave_out_bare_headings(blocks: list[Block], is_contents: bool) -> None:
    """Of a section of notes or of contents, only the heading would be left."""
    blocks = [block for block in blocks if (block.text or block.reason) and not block.is_inline]
    is_bare = is_contents and all(block.level or block.reason for block in blocks)
    for block, following in pairwise(blocks):
        is_named = outline.names_contents(block.text) or _NAMES_NOTES.fullmatch(block.text)
        if (is_bare or is_named) and following.reason in _SECTIONS:
            block.reason = block.reason or following.reason
