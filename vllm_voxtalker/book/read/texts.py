"""Each kind of file as a book's texts."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vllm_voxtalker.audio.write.packets import Tags
from vllm_voxtalker.book.manuscript import Gap, Passage, Text
from vllm_voxtalker.book.read.cues import has_cues, read_cues
from vllm_voxtalker.book.read.epub import read_epub
from vllm_voxtalker.book.read.markdown import split_front_matter, with_chapters, without_apparatus
from vllm_voxtalker.book.read.passages import read_blocks, read_script, without_emoji
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.files import STANDARD_INPUT, name_of, read_text

_BETWEEN_TEXTS, _BETWEEN_CHAPTERS = Gap(1), Gap(4)


def read_texts(args: Namespace) -> list[Text]:
    """The files' texts in order: a file, a line with `--lines`, or a chapter of an EPUB."""
    texts = []
    for file in args.files:
        its_own = [text for text in _read(file, args) if text.passages or text.closing_seconds]
        if not any(text.passages for text in its_own):
            raise CommandError(f"{name_of(file)} has nothing to say: no words that are read.")
        opening = next(index for index, text in enumerate(its_own) if text.passages)
        first, *rest = (text := its_own[opening]).passages
        if len(args.files) > 1 and not first.chapter:
            first = replace(first, chapter=text.tags.title or _stem(file))
        its_own[opening] = replace(text, passages=(first, *rest))
        texts += its_own
    return texts


def _read(file: Path, args: Namespace) -> Iterator[Text]:
    suffix, name, source = file.suffix.lower(), _stem(file), name_of(file)
    if suffix == ".epub":
        if args.lines or args.encoding:
            raise CommandError(f"--lines and --encoding are for text files, not for {file}.")
        yield from _epub(file)
        return
    content = read_text(file, args.encoding)
    if suffix in (".srt", ".vtt") or has_cues(content):
        if args.lines:
            raise CommandError(f"--lines is for text files, not for the cues in {source}.")
        yield Text(name, source, tuple(_cues(content, source)))
    elif args.lines:
        for number, line in enumerate(content.split("\n"), 1):
            yield _script(f"{name}-{number:04}", f"{source}, line {number}", line, args.markup)
    elif args.markup:
        yield _markdown(file, content)
    else:
        yield _script(name, source, content, markup=False)


def _epub(file: Path) -> Iterator[Text]:
    tags, chapters = read_epub(file)
    for number, chapter in enumerate(chapters, 1):
        first, *rest = read_blocks(chapter.blocks)
        yield Text(
            f"{file.stem}-{number:0{max(2, len(str(len(chapters))))}}",
            f"{file}, in {chapter.title!r}",
            (replace(first, gap=_BETWEEN_CHAPTERS, chapter=chapter.title), *rest),
            tags=replace(tags, title=chapter.title, album=tags.title),
        )


def _cues(content: str, source: str) -> Iterator[Passage]:
    for cue, text in read_cues(content, source):
        written = clean_text(text)
        if has_speech(words := without_emoji(written)):
            yield Passage(words, written, cue=cue)


def _markdown(file: Path, content: str) -> Text:
    tags, prose = Tags(), content
    if file.suffix.lower() in (".md", ".markdown"):
        tags, content = split_front_matter(content, file)
        prose = without_apparatus(content)
    text = _script(_stem(file), name_of(file), prose, markup=True)
    title, passages = with_chapters(prose, list(text.passages))
    for index, passage in enumerate(passages):
        if passage.chapter and passage.gap.seconds is None:
            passages[index] = replace(passage, gap=_BETWEEN_CHAPTERS)
    tags = replace(tags, title=tags.title or title, album=tags.title)
    return replace(text, passages=tuple(passages), tags=tags, content=content)


def _script(name: str, source: str, content: str, markup: bool) -> Text:
    try:
        description, passages, closing = read_script(content, markup)
    except InvalidRequestError as error:
        raise CommandError(f"{source} {str(error).removeprefix('input ')}") from error
    if passages and passages[0].gap.seconds is None:
        passages[0] = replace(passages[0], gap=_BETWEEN_TEXTS)
    return Text(name, source, tuple(passages), description, closing, content=content)


def _stem(file: Path) -> str:
    return "stdin" if file == STANDARD_INPUT else file.stem
