"""A narration's chunks as the bytes of a stream or a file, without holding up the event loop."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from vllm_voxtalker.audio.playback import PLAYER_BUFFER_SECONDS
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.file import Spool
from vllm_voxtalker.audio.write.stream import Output, StreamEncoder
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import StorageError
from vllm_voxtalker.serving.request import Request, Sending, Usage
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.workers.encoders.pool import EncoderPool
from vllm_voxtalker.workers.encoders.process import RemoteEncoder

# Eight patches. A longer chunk is cut, so that it holds up neither the loop nor a process's socket.
_MOST_SAMPLES = 61_440
# Audio that was made ahead, and silence, come with no wait that would let others run.
_SLICES_IN_A_PASS = 16
_DISK = Threads("with its temporary folder", 4)

T = TypeVar("T")


@dataclass(frozen=True)
class AudioFile:
    """A finished file, which may be on disk. Leaving its `with` block frees it."""

    spool: Spool
    size: int
    seconds: float

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _discard(self.spool)

    async def read(self, usage: Usage) -> AsyncGenerator[bytes, None]:
        blocks, sent, before = self.spool.chunks(), 0, usage.delivered_seconds
        while sent < self.size:
            yield (block := await _use_spool(self.size, next, blocks, b""))
            sent += len(block)
            usage.delivered_seconds = before + self.seconds * sent / self.size


async def encode_stream(
    chunks: AsyncGenerator[Chunk, None], request: Request, pool: EncoderPool
) -> AsyncGenerator[bytes, None]:
    """Bytes as soon as there are any, and then the stream's end, which may be empty.

    They count as delivered when more are asked for.
    """
    output, usage, clock = request.output, request.usage, request.clock
    before, rate = usage.delivered_seconds, output.bytes_per_second
    count = size = 0
    seconds = 0.0
    async with aclosing(chunks):
        with _open(request, pool, is_whole=False) as encoder:
            async for chunk in chunks:
                for samples in _slices(chunk):
                    seconds += (
                        len(samples) / output.source_rate / (output.speed if chunk.patches else 1)
                    )
                    if data := await encoder.write(samples, not chunk.patches):
                        yield data
                        size += len(data)
                        usage.delivered_seconds = before + (size / rate if rate else seconds)
                        if clock.buffered(now := time.monotonic()) < -PLAYER_BUFFER_SECONDS:
                            clock.excuse(now)  # it has been slow to read
                    if (count := count + 1) % _SLICES_IN_A_PASS == 0:
                        await asyncio.sleep(0)
            end = await encoder.close()
    yield end
    usage.delivered_seconds = before + encoder.length / output.rate


async def encode_whole(
    chunks: AsyncGenerator[Chunk, None], request: Request, pool: EncoderPool
) -> AudioFile:
    output = request.output
    async with aclosing(chunks):
        with _open(request, pool, is_whole=True) as encoder, ExitStack() as on_failure:
            spool, size = Spool(output.format, output.rate), 0
            on_failure.callback(_discard, spool)
            async for chunk in chunks:
                for samples in _slices(chunk):
                    data = await encoder.write(samples, not chunk.patches)
                    size += len(data)
                    await _use_spool(size, spool.write, data)
                await asyncio.sleep(0)  # pieces that were made ahead come with no pause
            end = await encoder.close()
            size = await _use_spool(size + len(end), spool.finish, end, encoder.length)
            on_failure.pop_all()
    return AudioFile(spool, size, encoder.length / output.rate)


def _slices(chunk: Chunk) -> list[Samples]:
    samples = chunk.audio.samples
    return [samples[at : at + _MOST_SAMPLES] for at in range(0, len(samples), _MOST_SAMPLES)]


class _LocalEncoder:
    """For work that the event loop can afford, and which so needs no process."""

    def __init__(self, output: Output) -> None:
        self._encoder = StreamEncoder(*output)

    @property
    def length(self) -> int:
        return self._encoder.length

    async def write(self, samples: Samples, is_pause: bool) -> bytes:
        return self._encoder.write(samples, is_pause)

    async def close(self) -> bytes:
        return self._encoder.close()


@contextmanager
def _open(
    request: Request, pool: EncoderPool, *, is_whole: bool
) -> Iterator[_LocalEncoder | RemoteEncoder]:
    output = request.output
    pool.stop_expecting(request)
    with pool.assign(output) as is_remote:
        if not is_remote:
            yield _LocalEncoder(output)
            return
        encoder = pool.open(output, is_whole=is_whole, is_batch=request.sending is Sending.BATCH)
        try:
            yield encoder
        finally:
            encoder.drop()


async def _use_spool(size: int, method: Callable[..., T], *args: Any) -> T:
    """A thread is worth its cost only once the spool is of a size to be on disk."""
    try:
        return await _DISK.run(method, *args) if size > Spool.MEMORY_BYTES else method(*args)
    except OSError as error:
        raise StorageError(
            f"The server can't keep this audio in its temporary folder: {error.strerror}. "
            "A stream needs no disk."
        ) from error


def _discard(spool: Spool) -> None:
    with suppress(OSError), spool:  # closing writes what a full disk has already refused
        pass
