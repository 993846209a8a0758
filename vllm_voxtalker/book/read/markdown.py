"""Markdown and plain text as a book: front matter, chapters, notes, and a script's markers."""

import html
import math
import re
import tomllib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.book.read import outline
from vllm_voxtalker.book.read.cover import as_cover
from vllm_voxtalker.book.read.cues import read_times
from vllm_voxtalker.book.read.epub import cover_of
from vllm_voxtalker.client.left_out import LeftOut, locate
from vllm_voxtalker.client.manuscript import ANY_WORDS, PASSAGE_WORDS, Passage, Text, read_whole
from vllm_voxtalker.client.outcome import CommandError, tell
from vllm_voxtalker.client.sources import is_prose
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.files import name_of
from vllm_voxtalker.text.omissions import Omission, Reason
from vllm_voxtalker.text.reading import Reader, ReadingOptions

CHAPTER_LEVEL = "chapter-level"

_FRONT_MATTER = re.compile(
    r"\s*---[ \t]*\n(?=[\w-]+:)(.{0,20000}?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL
)
_TOML_MATTER = re.compile(
    r"\s*\+\+\+[ \t]*\n(?=[\w-]+ *=)(.{0,20000}?\n)\+\+\+[ \t]*(?:\n|\Z)", re.DOTALL
)
_COVER = "cover", "cover-image", "cover_image"
_FIELDS = {"title", "author", "authors", CHAPTER_LEVEL, *_COVER}
_MARKER = re.compile(r"<!-- voxtalker (file|cue): ([^<>\n]*) -->")
_CHAPTER_MARKER = re.compile(r"<!-- voxtalker chapter: ([^<>\n]*) -->")
_VOICE = re.compile(r"(?<!\\)<(?:voice\s[^<>]*[^<>/]|/voice\s*)>", re.IGNORECASE)
_BEFORE_HEADING = re.compile(rf"(?m)^(?:{_VOICE.pattern}[ \t]*)+(?=#)")
_DESCRIPTION = re.compile(r"\s*\(.*\)(?=\n)|")
_ALIAS = re.compile(r'(?<!\\)<sub alias="([^"<>]*)">([^<>]*)</sub>')
_HEADING = re.compile(r"(?m)^ {0,3}#{1,6} ")
_UNDERLINE = re.compile(r"\s*(?:={2,}|-{2,})\s*")
_SUBTITLE = re.compile(r"\s*\S.{0,60}(?<![.,;:])")

# A fence that never closes would hide the later headings. Those in real code have no passage.
_HEADINGS = MarkdownIt("commonmark", {"html": False}).disable(["inline", "fence", "code"])
_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference"])
_NOTE = re.compile(r" {0,3}\[\^[^\]\s]+\]:")
_PLACEHOLDER = re.compile(r"\[toc\]|\[\[_?toc_?\]\]", re.IGNORECASE)
_ENTRY = re.compile(r"\[([^\[\]]+)\]\((?:([^():#]+)\.md|(?=#))(?:#([^()]*))?\)")

# Finds what --lexicon and --normalize replace in a text.
Respell = Callable[[str], Iterable[Edit]]


def is_script(content: str) -> bool:
    """Whether a dry run wrote it, whatever it has been named and whatever the options are."""
    matter = _FRONT_MATTER.match(content)
    return bool(matter and f"\n{CHAPTER_LEVEL}:" in matter[0]) or bool(_MARKER.search(content))


def read_plainly(name: str, source: str, content: str, options: ReadingOptions, line: int) -> Text:
    """One text that has no outline. It starts on that line of `source`."""
    text = _read(content, options, PASSAGE_WORDS, source, line, f"{source}, line {line}")
    return replace(text, name=name, source=f"{source}, line {line}")


def read_unmarked(name: str, source: str, content: str) -> Text:
    """With --no-markup."""
    text = _read(content, ReadingOptions(markup=False), PASSAGE_WORDS, source, 1, source)
    lines = content.split("\n")
    starts, passages = _line_starts(lines), list(text.passages)
    ends = [passage.span[1] for passage in passages]
    for number in outline.chapter_lines(lines):
        index = bisect_right(ends, starts[number])
        passages[index] = replace(passages[index], chapter=" ".join(lines[number].split()))
    return replace(text, name=name, passages=tuple(passages))


def read_markdown(file: Path, name: str, content: str, respell: Respell) -> list[Text]:
    """One text, or in a script, one for each of its `file` markers."""
    source, is_text = name_of(file), is_prose(file)
    matter = _FrontMatter.of(content, file)
    line, content = 1 + content.count("\n", 0, matter.end), content[matter.end :]
    left_out = matter.left_out
    if not is_text:
        blanked, notes = _without_notes(content)
        left_out, content = [*left_out, *locate(notes, content, source, line)], blanked
    if matter.level is None and len(_HEADING.findall(content)) < 2:
        content = _with_headings(content)
    if "<sub alias" in content:
        content = "\n".join(_without_respellings(each, respell) for each in content.split("\n"))

    options = ReadingOptions(prose=is_text, has_chapters=True)
    texts, title, passages = [Text(name, source, ())], None, list[Passage]()
    for kind, value, at, part in _parts(content, line):
        marked = _CHAPTER_MARKER.sub(lambda marker: "<hr>".ljust(len(marker[0])), part)
        words = ANY_WORDS if kind == "cue" else PASSAGE_WORDS
        text = _read(marked, options, words, source, at, source)
        its_title, its_own = _with_chapters(part, list(text.passages), matter.level)
        left_out += text.left_out
        if kind == "cue":
            times = read_times(value.replace(" to ", " --> "), at, source)
            passages += (replace(passage, cue=times) for passage in its_own)
            continue
        if kind == "file":
            texts[-1] = replace(texts[-1], passages=tuple(passages))
            texts.append(replace(text, name=_file_name(value, source, at)))
        else:
            texts[-1], title = replace(text, name=name), its_title
        passages = its_own
    texts[-1] = replace(texts[-1], passages=tuple(passages))

    tags = replace(matter.tags, title=matter.tags.title or title, album=matter.tags.title)
    titles = [tags.title, *(next((p.chapter for p in t.passages), None) for t in texts[1:])]
    return [
        replace(
            text,
            tags=replace(tags, title=its_title),
            cover_file=matter.cover_file,
            left_out=() if index else tuple(left_out),
        )
        for index, (text, its_title) in enumerate(zip(texts, titles, strict=True))
    ]


def _read(
    content: str, options: ReadingOptions, words: int, source: str, line: int, place: str
) -> Text:
    reader = Reader(replace(options, max_total_pause_seconds=math.inf))
    reader.feed(content)
    reader.flush()
    try:
        return read_whole(reader, content, words, source, line)
    except InvalidRequestError as error:
        place += f", from line {line}," * (line > 1 and place == source)
        raise CommandError(f"{place} {str(error).removeprefix('input ')}") from error


@dataclass
class _FrontMatter:
    end: int = 0
    tags: Tags = field(default_factory=Tags)
    cover_file: Path | None = None
    level: int | None = None  # of the lowest heading that starts a chapter
    left_out: list[LeftOut] = field(default_factory=list)

    @classmethod
    def of(cls, content: str, file: Path) -> "_FrontMatter":
        """In a file that is not named as Markdown, it must have a field that we know."""
        if not (found := _FRONT_MATTER.match(content) or _TOML_MATTER.match(content)):
            return cls()
        is_named, source = file.suffix.lower() in (".md", ".markdown"), name_of(file)
        form = "TOML" if found.re is _TOML_MATTER else "YAML"
        try:
            if form == "TOML":
                fields = tomllib.loads(found[1])
            else:
                fields = yaml.load(found[1], yaml.BaseLoader)  # in which every value is text
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            if not is_named:
                return cls()
            raise CommandError(f"{source}: its front matter is not {form}: {error}") from error
        fields = {k.lower(): v for k, v in fields.items()} if isinstance(fields, dict) else {}
        if not (fields.keys() & _FIELDS or (fields and is_named)):
            return cls()

        def value_of(*names: str) -> str | None:
            value = next((fields[name] for name in names if name in fields), "")
            values = value if isinstance(value, list) else [value]
            texts = (each.get("name") if isinstance(each, dict) else each for each in values)
            return (
                ", ".join(" ".join(str(t).split()) for t in texts if isinstance(t, str | int))
                or None
            )

        if (level := value_of(CHAPTER_LEVEL)) not in (None, *"123456"):
            raise CommandError(f"{source}: its {CHAPTER_LEVEL} must be from 1 to 6.")
        cover_file = file.parent / name if (name := value_of(*_COVER)) else None
        cover = _cover(cover_file) if cover_file else None
        # A new entry starts at the margin. TOML's tables run to the end, and none is used.
        top, *tables = re.split(r"\n(?=\[)", found[1], maxsplit=1)
        entries = [*re.split(r"\n(?=[^\s-])", top), *tables]
        names = (re.split("[:=]", each)[0].strip().lower() for each in entries)
        unused = " ".join(e for e, key in zip(entries, names, strict=True) if key not in _FIELDS)
        return cls(
            found.end(),
            Tags(value_of("title"), value_of("author", "authors"), cover=cover),
            cover_file if cover else None,
            int(level) if level else None,
            [LeftOut.of(f"{source}, line 1", Reason.FRONT_MATTER, unused)] if unused else [],
        )


def _cover(path: Path) -> bytes | None:
    """A picture, or an EPUB's own. A fault in the cover is no reason to refuse the book."""
    try:
        if not path.is_file():
            raise CommandError(f"{path} is not a file.")
        return (
            cover_of(path) if path.suffix.lower() == ".epub" else as_cover(path.read_bytes(), path)
        )
    except (CommandError, OSError) as error:
        tell(f"The cover is left out: {error}")
        return None


def _parts(content: str, line: int) -> Iterator[tuple[str, str, int, str]]:
    """Each marker's kind, value and line, and what follows it, in the voice that is still open."""
    opening, *rest = _MARKER.split(content)
    voices: list[str] = []
    for kind, value, part in [("", "", opening), *zip(*[iter(rest)] * 3, strict=True)]:
        text = part.rstrip() + "\n" if rest else part  # a blank line would add a stop
        at = _DESCRIPTION.match(text).end()  # type: ignore[union-attr]
        yield kind, html.unescape(value), line, text[:at] + "".join(voices) + text[at:]
        line += part.count("\n")
        for tag in _VOICE.findall(part) if rest else ():
            voices = voices[:-1] if tag.startswith("</") else [*voices[-8:], tag]


def _file_name(name: str, source: str, line: int) -> str:
    if not name.strip() or not name.isprintable() or "\\" in name or Path(name).name != name:
        raise CommandError(
            f"{source}, line {line}: {name!r} is not a file's name without a folder."
        )
    return name


def _without_respellings(line: str, respell: Respell) -> str:
    """A script shows what the options replace. They do so again, and its speech stays valid."""
    if not _ALIAS.search(line):
        return line
    plain = html.unescape(_ALIAS.sub(r"\2", line))
    known = {(said.strip(), plain[start:end]) for start, end, said in respell(plain)}

    def as_written(alias: re.Match[str]) -> str:
        said, written = map(html.unescape, alias.groups())
        if (said, written) not in known:
            return alias[0]
        return "".join(each if each.isalpha() else f"&#{ord(each)};" for each in written)

    return _ALIAS.sub(as_written, line)


def _with_headings(content: str) -> str:
    """Makes a heading of each line like `CHAPTER IV.`, with a title that is on the line below."""
    lines = [*content.split("\n"), "", ""]
    for at in outline.chapter_lines(lines):
        if _UNDERLINE.fullmatch(lines[at + 1]):
            continue
        lines[at] = f"## {lines[at].strip()}"
        if _SUBTITLE.fullmatch(lines[at + 1].rstrip()) and not lines[at + 2].strip():
            stop = "." * (lines[at][-1].isalnum() and lines[at].isascii())
            lines[at : at + 2] = f"{lines[at]}{stop} {lines[at + 1].strip()}", ""
    return "\n".join(lines[:-2])


def _with_chapters(
    content: str, passages: list[Passage], level: int | None
) -> tuple[str | None, list[Passage]]:
    """The title, if one heading stands over all the rest, and the passages with their chapters."""
    starts, ends = _line_starts(content.split("\n")), [passage.span[1] for passage in passages]
    headings: dict[int, tuple[int, str]] = {}  # by passage, the level and the words
    for token in _HEADINGS.parse(_BEFORE_HEADING.sub("", content)):
        if token.type == "heading_open" and not token.level and token.map:
            first, stop = (bisect_right(ends, starts[line]) for line in token.map)
            passages[first:stop] = [replace(p, is_heading=True) for p in passages[first:stop]]
            if words := " ".join(passage.written for passage in passages[first:stop]):
                headings[first] = int(token.tag[1]), words
    counts = Counter(its_level for its_level, _ in headings.values())
    lowest = level or outline.chapter_level(counts.elements(), 6)
    titles = {first: words for first, (rank, words) in headings.items() if rank <= lowest}
    for marker in _CHAPTER_MARKER.finditer(content):
        titles[bisect_left(ends, marker.end())] = html.unescape(marker[1])
    for first, words in titles.items():
        passages[first : first + 1] = [
            replace(p, chapter=words) for p in passages[first : first + 1]
        ]
    rank, title = headings.get(0, (0, None))
    return title if not level and counts[rank] == 1 and rank == min(counts) else None, passages


def _without_notes(content: str) -> tuple[str, list[Omission]]:
    """Its notes and its contents are overwritten with spaces, so that the rest keeps its place."""
    if not re.search(r"\[\^|\]\(|(?i:toc_?\])", content):
        return content, []
    lines, omissions = content.split("\n"), list[Omission]()
    starts = _line_starts(lines)
    heading, lost, is_in_note, before = None, None, False, ("", "")

    def blank(start: int, stop: int, reason: Reason) -> None:
        lines[start:stop] = [" " * len(line) for line in lines[start:stop]]
        omissions.append(Omission((starts[start], starts[stop]), reason))

    for opening, texts in _blocks(_BLOCKS.parse(content)):
        assert opening.map is not None
        start, stop = opening.map
        previous, before = before, (opening.type, " ".join(texts))
        if opening.type == "heading_open":
            # Of a section of notes or of contents, only its heading is left.
            if heading and heading.map and lost and opening.tag <= heading.tag:
                blank(heading.map[0], heading.map[1], lost)
            heading, lost, is_in_note = opening, None, False
            continue
        if opening.type == "paragraph_open":
            first = next((at for at in range(start, stop) if _NOTE.match(lines[at])), stop)
        else:
            first = start if is_in_note and opening.type == "code_block" else stop
        is_in_note, lost = first < stop, Reason.NOTE
        if _is_contents(opening, texts, *previous):
            first, lost = start, Reason.CONTENTS
        if first < stop:
            blank(first, stop, lost)
        if first > start or (lost is Reason.CONTENTS and not outline.names_contents(previous[1])):
            heading = None
    if heading and heading.map and lost:
        blank(heading.map[0], heading.map[1], lost)
    return "\n".join(lines), omissions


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


def _is_contents(opening: Token, texts: list[str], type_before: str, text_before: str) -> bool:
    """A list of nothing but links to the book's parts, or the mark for where a tool puts one."""
    if opening.type == "paragraph_open":
        return _PLACEHOLDER.fullmatch(texts[0]) is not None
    entries = [entry for entry in map(_ENTRY.fullmatch, texts) if entry]
    if not opening.type.endswith("_list_open") or not 1 < len(entries) == len(texts):
        return False
    links = [(entry[1], entry[3] or entry[2] or "") for entry in entries]
    is_after_prose = type_before == "paragraph_open"
    return outline.names_contents(text_before) or outline.is_contents(links, is_after_prose)


def _line_starts(lines: list[str]) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in lines)]
