"""Joining and cutting the engine's chunks, and chunks of silence."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import OverloadedError, StorageError, SynthesisError

# Every pause is made of views of these.
_ZEROS = np.zeros(48_000, np.float32)
_ZEROS.flags.writeable = False


def silence(seconds: float, rate: int, finish_reason: str | None) -> Iterator[Chunk]:
    """Chunks with no patches, which an encoder leaves at their length whatever the speed."""
    left = max(1, round(seconds * rate))
    while left:
        samples = _ZEROS[:left]
        left -= len(samples)
        yield Chunk(Audio(samples, rate), 0, None if left else finish_reason)


@asynccontextmanager
async def consuming(chunks: AsyncGenerator[Chunk, None]) -> AsyncIterator[None]:
    """Like `aclosing`, but a failure of the server's is raised inside the stream first. A stream
    that is only closed counts as one whose client left."""
    try:
        yield
    except (OverloadedError, StorageError, SynthesisError) as error:
        await chunks.athrow(error)
        raise
    finally:
        await chunks.aclose()


async def capped(chunks: AsyncGenerator[Chunk, None], room: float) -> AsyncGenerator[Chunk, None]:
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.patches > room or (chunk.patches == room and not chunk.finish_reason):
                yield cut(chunk, int(room))
                return
            room -= chunk.patches
            yield chunk


def join(chunks: list[Chunk]) -> Chunk:
    last = chunks[-1]
    if len(chunks) == 1:
        return last
    samples = np.concatenate([chunk.audio.samples for chunk in chunks])
    patches = sum(chunk.patches for chunk in chunks)
    return last._replace(audio=Audio(samples, last.audio.sample_rate), patches=patches)


def cut(chunk: Chunk, patches: int) -> Chunk:
    samples = chunk.audio.samples[: len(chunk.audio.samples) // chunk.patches * patches]
    audio = Audio(samples, chunk.audio.sample_rate)
    return chunk._replace(audio=audio, patches=patches, finish_reason="length")
