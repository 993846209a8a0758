"""Each kind of file as a book's texts, and the choice of its chapters."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from vllm_voxtalker.book.read.archive import decode_page
from vllm_voxtalker.book.read.cues import read_cues
from vllm_voxtalker.book.read.epub import read_epub, read_html
from vllm_voxtalker.book.read.markdown import (
    Respell,
    is_script,
    read_markdown,
    read_plainly,
    read_unmarked,
)
from vllm_voxtalker.client.left_out import LeftOut
from vllm_voxtalker.client.manuscript import Gap, Passage, Text
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.sources import SUBTITLES, format_named, is_prose, read_source
from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.files import STANDARD_INPUT, name_of
from vllm_voxtalker.text.omissions import Reason
from vllm_voxtalker.text.pronunciation import normalising
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon
from vllm_voxtalker.text.reading import ReadingOptions

_BETWEEN_TEXTS, _BETWEEN_CHAPTERS = Gap(1), Gap(4)


def read_texts(args: Namespace) -> list[Text]:
    """The files' texts in order: a file, a line with `--lines`, or a chapter of an EPUB."""
    texts, respell = list[Text](), respeller(args)
    for file in args.files:
        found = _read(file, args, respell)
        left_out = tuple(each for text in found for each in text.left_out)
        its_own = [replace(t, left_out=()) for t in found if t.passages or t.closing_seconds]
        if not any(text.passages for text in its_own):
            reasons = ", ".join(dict.fromkeys(each.reason for each in left_out))
            why = f"all its words are left out ({reasons})" if reasons else "no words that are read"
            raise CommandError(f"{name_of(file)} has nothing to say: {why}.")
        opening = next(index for index, text in enumerate(its_own) if text.passages)
        first, *rest = (text := its_own[opening]).passages
        if len(args.files) > 1 and not first.chapter:
            first = replace(first, chapter=text.tags.title or _stem(file))
        its_own[opening] = replace(text, passages=(first, *rest), left_out=left_out)
        texts += map(with_gaps, its_own)
    return texts


def with_gaps(text: Text) -> Text:
    """A chapter starts after a longer pause, unless it is only a file with no heading."""
    passages = list(text.passages)
    for index, passage in enumerate(passages):
        is_chapter = passage.chapter and (passage.is_heading or passage.chapter != text.name)
        if (is_chapter or not index) and passage.gap.seconds is None and not passage.cue:
            gap = _BETWEEN_CHAPTERS if is_chapter else _BETWEEN_TEXTS
            passages[index] = replace(passage, gap=gap)
    return replace(text, passages=tuple(passages))


def respeller(args: Namespace) -> Respell:
    """Figures are left to the server where this machine lacks their grammars."""
    lexicon = cache(lambda: read_lexicon(args.lexicon, args.encoding))

    def respell(text: str) -> Iterator[Edit]:
        if args.lexicon:
            yield from lexicon().find_edits(text)
        if args.normalize and normalising.has_normaliser():
            yield from normalising.find_edits(text)

    return respell


def by_chapter(texts: list[Text]) -> Iterator[tuple[int, Text, tuple[Passage, ...]]]:
    """Each text's passages in each chapter, with its number. A book's opening is its first."""
    number = 0
    for text in texts:
        numbers = [number := number + bool(p.chapter or not number) for p in text.passages]
        for its, run in groupby(zip(numbers, text.passages, strict=True), lambda each: each[0]):
            yield its, text, tuple(passage for _, passage in run)
        if not text.passages:
            yield max(1, number), text, ()


def choose_chapters(texts: list[Text], chosen: list[range]) -> tuple[list[Text], list[LeftOut]]:
    """The texts with only those chapters, or with none chosen, all; and all that is left out."""
    left_out = [each for text in texts for each in text.left_out]
    if not chosen:
        return texts, left_out
    kept, count = list[Text](), 0
    for _, parts in groupby(by_chapter(texts), lambda part: id(part[1])):
        passages, has_end = list[Passage](), False
        for count, text, its_own in parts:
            if has_end := any(count in numbers for numbers in chosen):
                passages += its_own
            elif its_own:
                words = " ".join(passage.written for passage in its_own)
                place = f"{text.source}, chapter {count}"
                left_out.append(LeftOut.of(place, Reason.NOT_CHOSEN, words))
        if passages or has_end:
            closing = text.closing_seconds * has_end
            kept.append(replace(text, passages=tuple(passages), closing_seconds=closing))
    if (last := max(numbers[-1] for numbers in chosen)) > count:
        raise CommandError(
            f"There is no chapter {last}: the book has {count}. --dry-run lists them."
        )
    return kept, left_out


def _read(file: Path, args: Namespace, respell: Respell) -> list[Text]:
    name, source, format = _stem(file), name_of(file), format_named(file)
    if format == "EPUB":
        if args.lines or args.encoding:
            raise CommandError(f"--lines and --encoding are for text files, not for {file}.")
        return read_epub(file)
    content = decode_page(file.read_bytes(), args.encoding) if format == "HTML" else None
    if content is None:
        content, format = read_source(file, args.encoding, ("HTML", *SUBTITLES))
    if format and args.lines:
        raise CommandError(f"--lines is for text files, and {source} is {format}.")
    if format == "HTML":
        return read_html(file.with_stem(name), source, content)
    if format:
        return [read_cues(content, format, name, source)]
    if is_script(content) or (args.markup and not args.lines):
        return read_markdown(file, name, content, respell)
    if not args.lines:
        return [read_unmarked(name, source, content)]
    options = ReadingOptions(args.markup, prose=is_prose(file))
    lines = enumerate(content.split("\n"), 1)
    return [read_plainly(f"{name}-{n:04}", source, line, options, n) for n, line in lines]


def _stem(file: Path) -> str:
    return "stdin" if file == STANDARD_INPUT else file.stem
