"""`voxtalker book --dry-run`: the book as a script, which can be edited and read in its place."""

import math
from argparse import Namespace
from functools import partial
from itertools import groupby
from pathlib import Path

import yaml

from vllm_voxtalker.book.read.markdown import CHAPTER_LEVEL, Respell, read_markdown
from vllm_voxtalker.book.read.outline import chapter_lines
from vllm_voxtalker.book.read.texts import by_chapter, respeller, with_gaps
from vllm_voxtalker.client.left_out import LeftOut, count_words, tell_total
from vllm_voxtalker.client.manuscript import Passage, Text
from vllm_voxtalker.client.outcome import Status, tell
from vllm_voxtalker.client.script import ScriptWriter, marker, show, tell_length
from vllm_voxtalker.text.pronunciation.normalising import has_normaliser


def dry_run(
    args: Namespace, whole: list[Text], texts: list[Text], left_out: list[LeftOut]
) -> Status:
    """`texts` are the chosen chapters of `whole`."""
    respell, pause = respeller(args), args.pause / args.speed
    has_files = len(whole) > 1 or texts[0].name not in ("stdin", args.files[0].stem)
    script = "\n".join(
        (marker("file", text.name) if has_files else "")
        + ScriptWriter(partial(_read_back, text.name, respell), pause, respell).write(text)
        for text in texts
    )
    show(_front_matter(args, whole, texts, script) + script)
    for each in left_out:
        tell(str(each))
    for number, parts in groupby(by_chapter(whole), lambda part: part[0]):
        passages = [passage for _, _, its_own in parts for passage in its_own]
        words = sum(count_words(passage.text) for passage in passages)
        title = passages[0].chapter or f"{passages[0].written[:40]}..."
        tell(f"Chapter {number} has {words} words: {title}")
    if args.normalize and not has_normaliser():
        tell("Figures are shown as written: this machine lacks what --normalize needs.")
    tell_length(texts, pause, args.speed)
    tell_total(left_out)
    return Status.DONE


def _read_back(name: str, respell: Respell, script: str) -> tuple[Passage, ...]:
    content = f"---\n{CHAPTER_LEVEL}: 1\n---\n{script}"
    return with_gaps(read_markdown(Path(f"{name}.md"), name, content, respell)[0]).passages


def _front_matter(args: Namespace, whole: list[Text], texts: list[Text], script: str) -> str:
    titles = [
        args.title,
        *(text.tags.album for text in whole),
        whole[0].tags.title if len(whole) == 1 else None,
    ]
    cover = args.cover or next((text.cover_file for text in whole if text.cover_file), None)
    has_outline = any(passage.is_heading for text in texts for passage in text.passages)
    # With it, a script is known for one even when --lines or --no-markup is given again.
    needs_level = has_outline or args.lines or not args.markup or chapter_lines(script.split("\n"))
    fields = {
        "title": next(filter(None, titles), None),
        "author": args.author or next((t.tags.author for t in whole if t.tags.author), None),
        "cover": cover and str(cover.resolve()),
        CHAPTER_LEVEL: 1 if needs_level else None,
    }
    if not (fields := {name: value for name, value in fields.items() if value}):
        return ""
    return (
        f"---\n{yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, width=math.inf)}---\n\n"
    )
