"""Writes a book's audio files while its passages are still being said.

Passages are placed in order as they arrive. The segments that they complete are made on all cores,
and joined in order again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from vllm_voxtalker.audio.write.file import FileEncoder
from vllm_voxtalker.audio.write.packets import Mp4Writer, PacketWriter
from vllm_voxtalker.book.write.outputs import OutputFile, Outputs
from vllm_voxtalker.book.write.rendering import Rendered, reading, render
from vllm_voxtalker.book.write.timeline import Segment, Timeline
from vllm_voxtalker.client.files import replacing, writing_temporaries, writing_to
from vllm_voxtalker.client.outcome import CommandError

# Waits for the next passage's speech, and gives its file.
NextSpeech = Callable[[], Awaitable[Path]]


class Recorder:
    """`place` and `write` run side by side, and the queue between them bounds the memory."""

    def __init__(self, outputs: Outputs, pool: Executor, renderers: int) -> None:
        self.timelines = {output.path: Timeline(outputs.style.pace) for output in outputs.files}
        self.shortfalls: list[float] = []
        self._outputs = outputs
        self._pool = pool
        self._queue: asyncio.Queue[tuple[Segment, Future[Rendered]]]
        self._queue = asyncio.Queue(renderers + renderers // 2)

    async def place(self, next_speech: NextSpeech) -> None:
        for output in self._outputs.files:
            timeline = self.timelines[output.path]
            for text in output.texts:
                timeline.begin_text()
                for passage in text.passages:
                    with reading(file := await next_speech()) as flac:
                        seconds = flac.frames / flac.samplerate
                    await self._start(timeline.place(text, passage, file, seconds))
                timeline.end_text(text)
            await self._start(timeline.finish())

    async def write(self, count_passages: Callable[[int], object]) -> None:
        for output in self._outputs.files:
            with replacing(output.path) as file, self._sink(file, output) as write:
                while True:
                    segment, job = await self._queue.get()
                    with _surviving():
                        rendered = await asyncio.wrap_future(job)
                    await asyncio.to_thread(write, rendered)
                    self.shortfalls += rendered.shortfalls
                    count_passages(len(rendered.shortfalls))
                    if segment.is_final:
                        break

    async def _start(self, segments: Iterator[Segment]) -> None:
        for segment in segments:
            with _surviving():
                job = self._pool.submit(render, segment, self._outputs.style)
            await self._queue.put((segment, job))

    @contextmanager
    def _sink(self, file: IO[bytes], output: OutputFile) -> Iterator[Callable[[Rendered], None]]:
        outputs, timeline = self._outputs, self.timelines[output.path]
        codec, rate = outputs.style.codec, outputs.style.pace.rate
        if codec is None:
            with writing_temporaries(), FileEncoder(outputs.format, rate, rate) as encoder:
                yield lambda rendered: encoder.write(rendered.samples)
                encoder.finish()
                with writing_to(output.path):
                    file.writelines(encoder.chunks())
        elif outputs.is_mp4:
            with Mp4Writer(file, codec, output.tags, outputs.extension == "m4b") as mp4:
                yield lambda rendered: mp4.write(rendered.packets)
                mp4.finish(timeline.length, _chapters(timeline, output, rate))
        else:
            writer = PacketWriter(file, codec)
            yield lambda rendered: writer.write(rendered.packets)
            writer.close()


def _chapters(timeline: Timeline, output: OutputFile, rate: int) -> list[tuple[str, int]]:
    chapters = [
        (placed.passage.chapter, round(placed.start * rate))
        for placed in timeline.placed
        if placed.passage.chapter
    ]
    opening = timeline.placed[0].passage.chapter
    return [(opening or output.tags.title or "", 0), *chapters[bool(opening) :]]


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise CommandError(
            "An encoding process died. Run this again: no speech is lost."
        ) from error
