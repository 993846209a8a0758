"""`voxtalker book`: many passages, each kept as soon as it is said, and joined as they come."""

import asyncio
from argparse import Namespace
from contextlib import AsyncExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from vllm_voxtalker.book import reports
from vllm_voxtalker.book.dry_run import dry_run
from vllm_voxtalker.book.parts import Part, Parts, holding
from vllm_voxtalker.book.read.texts import choose_chapters, read_texts
from vllm_voxtalker.book.released import with_released
from vllm_voxtalker.book.reports import subtitles_of, write_index
from vllm_voxtalker.book.voice import BookVoice
from vllm_voxtalker.book.write.outputs import OutputFile, Outputs
from vllm_voxtalker.book.write.recorder import Recorder
from vllm_voxtalker.book.write.rendering import renderers
from vllm_voxtalker.client.api import Api, connect
from vllm_voxtalker.client.files import remove_abandoned
from vllm_voxtalker.client.heard import listening_fields
from vllm_voxtalker.client.left_out import tell_total, warn_of_large
from vllm_voxtalker.client.manuscript import Passage, Text
from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.client.subtitles import write_subtitles
from vllm_voxtalker.workers.sizing import usable_cores

_MOST_RENDERERS = 16
# For fewer, starting a process takes longer than the work that it would share.
_PASSAGES_FOR_A_RENDERER = 16


class _Work(NamedTuple):
    text: Text
    passage: Passage
    part: Part


def run(args: Namespace) -> Status:
    whole = read_texts(args)
    texts, left_out = choose_chapters(whole, [*chain(*args.chapters)])
    if args.dry_run:
        return dry_run(args, whole, texts, left_out)
    outputs = Outputs(args, texts)
    voice = BookVoice(args, outputs.parts, whole)  # the narrator is the same for any chapters
    if args.redo and not (outputs.parts.is_dir() and voice.is_cast):
        raise CommandError(f"There is nothing to --redo: {outputs.parts} has no such book yet.")
    with holding(outputs.parts):
        warn_of_large(left_out, (passage.text for text in texts for passage in text.passages))
        status = _finish(args, voice, outputs)
    tell_total(left_out)
    return status


def _finish(args: Namespace, voice: BookVoice, outputs: Outputs) -> Status:
    index = outputs.parts / "index.tsv"
    for folder in (outputs.parts, outputs.files[0].path.resolve().parent):
        remove_abandoned(folder)

    jobs, recorder = asyncio.run(_make(args, voice, outputs))

    for output in outputs.files:
        if output.subtitles:
            placed = recorder.timelines[output.path].placed
            write_subtitles(
                output.subtitles, subtitles_of(placed, args.speed, args.word_timestamps)
            )
    write_index(index, recorder.timelines, args.voice or "")
    tell(f"Wrote {args.output}. Its parts stay in {outputs.parts}, and {index.name} lists them.")
    placed = [each for timeline in recorder.timelines.values() for each in timeline.placed]
    reports.report_cues(placed)
    reports.report_loudness(recorder.shortfalls, args.loudness)
    cut = [job.text.place_of(job.passage) for job in jobs if not job.part.is_done]
    reports.report_cut(cut)
    if args.word_timestamps:
        reports.report_estimates(placed)
    if args.verify:
        reports.report_doubts(placed)
    return Status.CUT_SHORT if cut else Status.DONE


async def _make(
    args: Namespace, voice: BookVoice, outputs: Outputs
) -> tuple[list[_Work], Recorder]:
    """With nothing changed and nothing left to say, no engine is started."""
    async with AsyncExitStack() as stack:
        api, files = None, outputs.files
        jobs = [] if voice.needs_casting else _plan(args, voice, outputs, files)
        if not jobs or any(job.part.needs_saying(args.verify) for job in jobs):
            api = await stack.enter_async_context(connect(args))
            await voice.cast(api)
            jobs = _plan(args, voice, outputs, files)
        missing = {job.part: job for job in reversed(jobs) if job.part.needs_saying(args.verify)}
        said = {part: asyncio.Event() for part in missing}
        total = len({job.part for job in jobs})
        if missing:
            tell(f"Passages to say: {len(missing)} of {total}.")

        count = max(1, min(usable_cores(), _MOST_RENDERERS, len(jobs) // _PASSAGES_FOR_A_RENDERER))
        recorder = Recorder(outputs, stack.enter_context(renderers(count)), count)
        saying = stack.enter_context(_bar("Saying", total, total - len(missing)))
        writing = stack.enter_context(_bar("Writing", len(jobs)))
        to_say = (missing.pop(job.part) for job in jobs if job.part in missing)
        to_place, listening = iter(jobs), listening_fields(args.verify, args.word_timestamps)

        async def say(api: Api) -> None:
            for text, passage, part in to_say:
                fields = voice.fields(text, passage) | listening
                try:
                    await part.make(api, passage.text, fields, voice.fingerprint(passage))
                except CommandError as error:
                    raise CommandError(f"{text.place_of(passage)}: {error}") from error
                said.pop(part).set()
                saying.update()

        async def next_speech() -> Path:
            if (part := next(to_place).part) in said:
                await said[part].wait()
            return part.file

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(args.concurrency, len(missing))):
                assert api
                tasks.create_task(say(api))
            tasks.create_task(recorder.place(next_speech))
            tasks.create_task(recorder.write(writing.update))
    return jobs, recorder


def _plan(
    args: Namespace, voice: BookVoice, outputs: Outputs, files: list[OutputFile]
) -> list[_Work]:
    """In reading order, which gives the passages their numbers.

    `files` are as they were read. Those of `outputs` become copies with the passages to use.
    """
    outputs.files = [output._replace(texts=[*output.texts]) for output in files]
    parts, jobs = Parts(outputs.parts), list[_Work]()
    redo, new, known = [*chain(*args.redo)], set[str | None](), set[str | None]()
    for output in outputs.files:
        for index, text in enumerate(output.texts):
            if parts.released and text.content:
                text = with_released(text, voice.manner(), parts.released, voice.is_as_written)
                output.texts[index] = text
            for passage in text.passages:
                is_redone = any(len(jobs) + 1 in numbers for numbers in redo)
                key = voice.key(text, passage)
                jobs.append(_Work(text, passage, parts.next(key, is_redone)))
                if parts.has(key):
                    known.add(passage.voice)
                elif not is_redone:
                    new.add(passage.voice)
    if (last := max((numbers[-1] for numbers in redo), default=0)) > len(jobs):
        raise CommandError(f"There is no passage {last} to --redo: the book has {len(jobs)}.")
    if redo and None in new - known:
        raise CommandError(
            "The voice, its options or the server have changed, so all passages would be said "
            "again, not just those to --redo. To give some passages another voice, save the script "
            'from --dry-run, put <voice name="NAME"> and </voice> around them, and read that.'
        )
    return jobs


def _bar(doing: str, total: int, done: int = 0) -> tqdm:
    """Shown only on a terminal."""
    return tqdm(desc=doing, total=total, initial=done, unit="passage", disable=None)
