"""`voxtalker book`: many passages in one voice, each kept as soon as it is said."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vllm_voxtalker.cli.book.manuscript import Text, read_texts
from vllm_voxtalker.cli.book.parts import Part, parts_of
from vllm_voxtalker.cli.book.voice import BookVoice
from vllm_voxtalker.cli.client.api import Api
from vllm_voxtalker.cli.client.connection import connect
from vllm_voxtalker.cli.files import STANDARD_OUTPUT
from vllm_voxtalker.cli.outcome import CommandError, Status, tell
from vllm_voxtalker.cli.output import Encoding


def run(args: Namespace) -> Status:
    texts = read_texts(args.files, args.encoding, args.lines)
    encoding, outputs, folder = _lay_out(args, texts)
    voice = BookVoice(args, folder, texts)
    folder.mkdir(parents=True, exist_ok=True)

    # With nothing left to say, no engine is started.
    if not voice.is_cast or not all(p.is_done for p in parts_of(texts, folder, voice.manner())):
        asyncio.run(_say_the_rest(args, voice, texts, folder))

    manner = voice.manner()
    with _bar("Writing", sum(len(text.passages) for text in texts)) as bar:
        for path, its_texts in outputs.items():
            encoding.write(path, _files(parts_of(its_texts, folder, manner), bar), args.pause)
    tell(f"Wrote {args.output}. Its parts stay in {folder}, to be reused after an edit.")
    cut = [part for part in parts_of(texts, folder, manner) if not part.is_done]
    for part in cut:
        tell(f"{part.place}: The speech was cut short. The next run says it again.")
    return Status.CUT_SHORT if cut else Status.DONE


def _lay_out(args: Namespace, texts: list[Text]) -> tuple[Encoding, dict[Path, list[Text]], Path]:
    """How to encode, the texts of each output file, and the folder for the parts."""
    output = Path(args.output)
    if output == STANDARD_OUTPUT:
        raise CommandError("A book keeps its progress beside its output: give a file or a folder/.")
    if not (args.output.endswith("/") or output.is_dir()):
        return Encoding.for_file(args), {output: texts}, output.with_name(f"{output.name}.parts")
    encoding = Encoding.of(args, args.format or "wav")
    outputs: dict[Path, list[Text]] = {}
    for text in texts:
        path = output / f"{text.name}.{encoding.format}"
        if path in outputs:
            raise CommandError(f"{outputs[path][0].source} and {text.source} would both be {path}.")
        outputs[path] = [text]
    return encoding, outputs, output / ".parts"


async def _say_the_rest(args: Namespace, voice: BookVoice, texts: list[Text], folder: Path) -> None:
    async with connect(args) as api:
        await voice.cast(api)
        parts = dict.fromkeys(parts_of(texts, folder, voice.manner()))
        missing = [part for part in parts if not part.is_done]
        tell(f"Passages to say: {len(missing)} of {len(parts)}.")
        queue, fields = iter(missing), voice.fields()
        with _bar("Saying", len(parts), len(parts) - len(missing)) as bar:
            async with asyncio.TaskGroup() as workers:
                for _ in missing[: args.concurrency]:
                    workers.create_task(_work(api, fields, queue, bar))


async def _work(api: Api, fields: dict[str, Any], queue: Iterator[Part], bar: tqdm) -> None:
    for part in queue:
        try:
            await part.make(api, fields)
        except CommandError as error:
            raise CommandError(f"{part.place}: {error}") from error
        bar.update()


def _files(parts: list[Part], bar: tqdm) -> Iterator[Path]:
    for part in parts:
        yield part.file
        bar.update()


def _bar(doing: str, total: int, done: int = 0) -> tqdm:
    """Shown only on a terminal."""
    return tqdm(desc=doing, total=total, initial=done, unit="passage", disable=None)
