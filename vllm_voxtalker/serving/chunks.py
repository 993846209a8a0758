"""Joining and cutting the engine's chunks, and chunks of silence."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk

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


async def capped(chunks: AsyncGenerator[Chunk, None], most: float) -> AsyncGenerator[Chunk, None]:
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.patches > most or (chunk.patches == most and not chunk.finish_reason):
                yield cut(chunk, int(most))
                return
            most -= chunk.patches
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
