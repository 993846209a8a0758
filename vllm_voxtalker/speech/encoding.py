"""A narration's chunks as the bytes of a stream or a file, without holding up the event loop.

A newcomer first waits for room in the pool, and only then is its first chunk asked for. A caller
that holds `EncoderPool.admit` itself, or whose audio nobody waits for, is no newcomer.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import ExitStack, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from vllm_voxtalker.audio.pool.pool import EncoderPool
from vllm_voxtalker.audio.pool.process import RemoteEncoder
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.file import Spool
from vllm_voxtalker.audio.write.stream import Output, StreamEncoder

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Chunk

# Eight patches. A longer chunk is cut, so that it holds up neither the loop nor a process's socket.
_MOST_SAMPLES = 61_440

T = TypeVar("T")


@dataclass(frozen=True)
class AudioFile:
    """A finished file, which may be on disk."""

    spool: Spool
    size: int

    async def read(self) -> AsyncGenerator[bytes, None]:
        blocks, left = self.spool.chunks(), self.size
        with self.spool:
            while left:
                block = await _use_spool(self.size, next, blocks, b"")
                left -= len(block)
                yield block


async def encode_stream(
    chunks: AsyncGenerator["Chunk", None],
    output: Output,
    pool: EncoderPool,
    *,
    is_newcomer: bool = True,
) -> AsyncGenerator[bytes, None]:
    """Bytes as soon as there are any, and then the stream's end, which may be empty."""
    async with aclosing(chunks), _open(output, pool, is_newcomer, is_whole=False) as encoder:
        async for chunk in chunks:
            for samples in _slices(chunk):
                if data := await encoder.write(samples):
                    yield data
        end = await encoder.close()
    yield end


async def encode_whole(
    chunks: AsyncGenerator["Chunk", None],
    output: Output,
    pool: EncoderPool,
    *,
    is_newcomer: bool = True,
) -> AudioFile:
    async with aclosing(chunks), _open(output, pool, is_newcomer, is_whole=True) as encoder:
        with ExitStack() as on_failure:
            spool, size = on_failure.enter_context(Spool(output.format, output.rate)), 0
            async for chunk in chunks:
                for samples in _slices(chunk):
                    data = await encoder.write(samples)
                    size += len(data)
                    await _use_spool(size, spool.write, data)
                await asyncio.sleep(0)  # pieces that were made ahead come with no pause
            end = await encoder.close()
            size = await _use_spool(size + len(end), spool.finish, end, encoder.length)
            on_failure.pop_all()
    return AudioFile(spool, size)


def _slices(chunk: "Chunk") -> list[Samples]:
    samples = chunk.audio.samples
    return [samples[at : at + _MOST_SAMPLES] for at in range(0, len(samples), _MOST_SAMPLES)]


class _LocalEncoder:
    """For work that costs the event loop less than sending it to a process would."""

    def __init__(self, output: Output) -> None:
        self._encoder = StreamEncoder(*output)

    @property
    def length(self) -> int:
        return self._encoder.length

    async def write(self, samples: Samples) -> bytes:
        return self._encoder.write(samples)

    async def close(self) -> bytes:
        return self._encoder.close()


@asynccontextmanager
async def _open(
    output: Output, pool: EncoderPool, is_newcomer: bool, *, is_whole: bool
) -> AsyncIterator[_LocalEncoder | RemoteEncoder]:
    if output.is_cheap:
        yield _LocalEncoder(output)
        return
    async with pool.admit(output) if is_newcomer else nullcontext():
        encoder = pool.open(output, is_whole=is_whole)
        try:
            yield encoder
        finally:
            encoder.drop()


async def _use_spool(size: int, method: Callable[..., T], *args: Any) -> T:
    """A thread is worth its cost only once the spool is of a size to be on disk."""
    return await asyncio.to_thread(method, *args) if size > Spool.MEMORY_BYTES else method(*args)
