"""A narration's chunks as the bytes of a stream or a file, without holding up the event loop."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from typing import NamedTuple

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.write.file import FileEncoder
from vllm_voxtalker.audio.write.stream import StreamEncoder, is_cheap
from vllm_voxtalker.engine.front.service import Chunk


class Output(NamedTuple):
    """An encoder's arguments."""

    format: Format
    source_rate: int
    rate: int
    speed: float


@dataclass(frozen=True)
class AudioFile:
    """A finished file, which may be on disk."""

    encoder: FileEncoder
    size: int

    async def read(self) -> AsyncGenerator[bytes, None]:
        blocks, left = self.encoder.chunks(), self.size
        with self.encoder:
            while left:
                block = await asyncio.to_thread(next, blocks, b"")
                left -= len(block)
                yield block


async def encode_stream(
    chunks: AsyncGenerator[Chunk, None], output: Output
) -> AsyncGenerator[bytes, None]:
    """Bytes for each chunk, which may be none, and then the stream's end."""
    async with aclosing(chunks):
        if is_cheap(output.format, output.speed):
            encoder = StreamEncoder(*output)
            async for chunk in chunks:
                yield encoder.write(chunk.audio.samples)
            yield encoder.close()
        else:
            encoder = await asyncio.to_thread(StreamEncoder, *output)
            async for chunk in chunks:
                yield await asyncio.to_thread(encoder.write, chunk.audio.samples)
            yield await asyncio.to_thread(encoder.close)


async def encode_whole(chunks: AsyncGenerator[Chunk, None], output: Output) -> AudioFile:
    async with aclosing(chunks):
        with ExitStack() as on_failure:
            encoder = on_failure.enter_context(await asyncio.to_thread(FileEncoder, *output))
            async for chunk in chunks:
                await asyncio.to_thread(encoder.write, chunk.audio.samples)
            file = AudioFile(encoder, await asyncio.to_thread(encoder.finish))
            on_failure.pop_all()
    return file
