"""The encoder processes, fed with tones."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import uvloop

from tests.audio.clips import tone
from tests.serving.requests import request_for
from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.audio.write.stream import Output, StreamEncoder
from vllm_voxtalker.errors import SynthesisError
from vllm_voxtalker.serving import encoding
from vllm_voxtalker.serving.request import Sending, Usage
from vllm_voxtalker.workers.encoders.pool import FEW_RESAMPLERS, EncoderPool

PATCH = 7680
MP3 = Output("mp3", 48_000, 48_000, 1)
PCM = Output("pcm", 48_000, 24_000, 1)
SAMPLES = tone(3)


def with_pool(size=1):
    """Runs an async test that takes a started pool."""

    def decorate(test):
        async def run():
            pool = EncoderPool(size)
            await pool.start()
            try:
                await test(pool)
            finally:
                await pool.close()

        return lambda: uvloop.run(run())

    return decorate


async def chunks(samples=SAMPLES, cuts=(PATCH, PATCH, 4 * PATCH)):
    for part in np.split(samples, cuts):
        yield SimpleNamespace(audio=Audio(part, 48_000), patches=1)


def encode_stream(chunks, output, pool):
    return encoding.encode_stream(chunks, request_for(output), pool)


def encode_whole(chunks, output, pool, sending=Sending.WHOLE):
    return encoding.encode_whole(chunks, request_for(output, sending), pool)


async def joined(parts):
    return b"".join([part async for part in parts])


def alone(output, samples=SAMPLES):
    encoder = StreamEncoder(*output)
    return encoder.write(samples) + encoder.close()


@asynccontextmanager
async def paused(pool):
    """What is sent meanwhile reaches the process all at once."""
    pid = pool.processes[0].child.pid
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
        await asyncio.sleep(0.1)
    finally:
        os.kill(pid, signal.SIGCONT)


async def has_capacity(pool):
    async with asyncio.timeout(60):
        while pool.load >= 1:
            await asyncio.sleep(0.05)


async def make_rounds(pool, count):
    """The last process answers each."""
    for _ in range(count):
        pool.make_round()
        while pool.processes[-1].silent_rounds:
            await asyncio.sleep(0.001)


@contextmanager
def filled(pool):
    """Opens streams until the pool is full, and yields them."""
    streams = []
    while pool.load < 1:
        streams.append(pool.open(MP3, is_whole=False))
    yield streams
    for stream in streams:
        stream.drop()


@with_pool(size=2)
async def test_streams_and_files_side_by_side_have_the_bytes_of_an_encoder_alone(pool):
    async def check(output):
        assert await joined(encode_stream(chunks(), output, pool)) == alone(output)
        file = await encode_whole(chunks(), output, pool)
        data = await joined(file.read(Usage()))
        assert (data, file.size) == (encode_file(SAMPLES, *output[:4]), len(data))

    settings = [(48_000, 1), (24_000, 1.2)]
    outputs = [Output(format, 48_000, *setting) for format in MEDIA_TYPES for setting in settings]
    await asyncio.gather(*map(check, [*outputs, Output("wav", 48_000, 44_100, 0.25)]))


async def handed_over(pool, output):
    """How many of a crowd of streams the processes took. Each has an encoder's own bytes."""
    streams = [encode_stream(chunks(), output, pool) for _ in range(FEW_RESAMPLERS + 3)]
    starts = [await anext(stream) for stream in streams]
    count = sum(len(process.streams) for process in pool.processes)
    for start, stream in zip(starts, streams, strict=True):
        assert start + await joined(stream) == alone(output)
    return count


@with_pool(size=2)
async def test_a_crowds_resampling_leaves_the_loop_if_there_is_capacity_and_never_waits(pool):
    for output in (PCM, Output("mulaw", 48_000, 8000, 1)):
        assert await handed_over(pool, output) == 3
    assert await handed_over(pool, PCM._replace(rate=48_000)) == 0
    with filled(pool) as streams:
        assert await handed_over(pool, PCM._replace(format="alaw")) == len(streams)


@with_pool(size=2)
async def test_a_process_that_has_stopped_answering_gets_no_new_stream(pool):
    async with paused(pool):
        stuck = asyncio.ensure_future(joined(encode_stream(chunks(), MP3, pool)))
        await asyncio.sleep(0.1)
        async with asyncio.timeout(20):
            await make_rounds(pool, 2)
            for output in (PCM, MP3):
                assert await handed_over(pool, output) > 1
            pool.processes[1].silent_rounds = 2
            assert await handed_over(pool, PCM) == 1  # the stuck one
    assert await stuck == alone(MP3)


@with_pool()
async def test_a_lone_process_is_given_no_cheap_stream(pool):
    assert await handed_over(pool, PCM) == 0


@with_pool()
async def test_a_file_that_is_too_long_for_memory(pool):
    samples = tone(30)
    file = await encode_whole(chunks(samples), Output("wav", 48_000, 48_000, 1), pool)
    assert await joined(file.read(Usage())) == encode_file(samples, "wav", 48_000, 48_000)


@with_pool(size=2)
async def test_a_death_fails_only_its_own_streams_and_the_process_is_replaced(pool):
    doomed, spared = (encode_stream(chunks(), MP3, pool) for _ in range(2))
    await anext(doomed)
    start = await anext(spared)
    pool.processes[0].child.kill()
    with pytest.raises(SynthesisError, match="encoding this audio died"):
        await joined(doomed)
    assert start + await joined(spared) == alone(MP3)
    async with asyncio.timeout(60):
        while not all(process.is_ready for process in pool.processes):
            await asyncio.sleep(0.05)
    both = await asyncio.gather(*(joined(encode_stream(chunks(), MP3, pool)) for _ in range(2)))
    assert both == [alone(MP3)] * 2


@with_pool()
async def test_a_pool_is_full_until_its_only_process_is_replaced(pool):
    pool.processes[0].child.kill()
    await pool.processes[0].ended.wait()
    assert pool.load > 1
    await has_capacity(pool)
    assert await joined(encode_stream(chunks(), MP3, pool)) == alone(MP3)


@with_pool()
async def test_an_encoders_error_fails_its_stream_and_spares_the_process(pool):
    pid = pool.processes[0].child.pid
    with pytest.raises(SynthesisError, match=r"could not be encoded.*can't carry 9000 Hz"):
        await joined(encode_stream(chunks(), MP3._replace(rate=9000), pool))
    assert await joined(encode_stream(chunks(), MP3, pool)) == alone(MP3)
    assert pool.processes[0].child.pid == pid


@with_pool()
async def test_hanging_up_frees_the_encoder(pool):
    async def memory_after_hang_ups(count):
        for _ in range(count):
            parts = encode_stream(chunks(), MP3, pool)
            await anext(parts)
            waiting = asyncio.ensure_future(anext(parts))
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
        return psutil.Process(pool.processes[0].child.pid).memory_info().rss

    before = await memory_after_hang_ups(50)
    assert await memory_after_hang_ups(300) - before < 10_000_000
    assert not pool.processes[0].streams and not pool.processes[0].kinds.total()


@with_pool()
async def test_a_first_chunk_goes_before_clients_with_audio_buffered_and_files(pool):
    ahead, new = (pool.open(MP3, is_whole=False) for _ in range(2))
    file = pool.open(MP3, is_whole=True)
    await ahead.write(tone(60))
    async with paused(pool):
        writes = [
            asyncio.create_task(encoder.write(SAMPLES[:PATCH]), name=name)
            for name, encoder in (("ahead", ahead), ("file", file), ("new", new))
        ]
        order = []
        for write in writes:
            write.add_done_callback(lambda task: order.append(task.get_name()))
    await asyncio.gather(*writes)
    assert order == ["new", "file", "ahead"]


@with_pool()
async def test_a_client_who_is_running_out_goes_before_a_first_chunk(pool):
    new, client = (pool.open(MP3, is_whole=False) for _ in range(2))
    await client.write(SAMPLES[:PATCH])
    async with paused(pool):
        await asyncio.sleep(0.2)
        writes = [asyncio.create_task(e.write(SAMPLES[:PATCH])) for e in (new, client)]
        order = []
        for write in writes:
            write.add_done_callback(order.append)
    await asyncio.gather(*writes)
    assert order == writes[::-1]


@with_pool()
async def test_a_process_that_is_measured_to_be_slower_takes_fewer_streams(pool):
    with filled(pool) as before:
        assert len(before) > 1
    encoder = pool.open(MP3, is_whole=False)
    writing = asyncio.create_task(encoder.write(tone(120)))
    while not writing.done():  # as if it had a small share of a core
        async with paused(pool):
            pass
        await asyncio.sleep(0.01)
    with filled(pool) as after:
        assert len(after) < len(before) * 0.7


@with_pool()
async def test_an_expected_stream_counts_once_from_then_on(pool):
    pool._costs.count = lambda *_: None
    pool.expect(request := request_for(MP3), MP3)
    load, parts = pool.load, encoding.encode_stream(chunks(), request, pool)
    await anext(parts)
    assert pool.load == load > 0
    await joined(parts)
    assert pool.load == 0


@with_pool()
async def test_streams_with_no_work_keep_nobody_out_until_they_have_some(pool):
    pool._costs.count = lambda *_: None  # or the time of the write would change what fits
    with filled(pool) as streams:
        each = pool.load / len(streams)
        await make_rounds(pool, 2)
        assert pool.load == 0
        await streams[0].write(SAMPLES[:1])
        assert pool.load == pytest.approx(each)
    assert pool.load == 0


@with_pool()
async def test_a_process_that_stops_answering_is_killed_and_an_idle_one_is_not(pool):
    await asyncio.wait_for(make_rounds(pool, 20), 60)
    assert await joined(encode_stream(chunks(), MP3, pool)) == alone(MP3)
    os.kill(pool.processes[0].child.pid, signal.SIGSTOP)
    writing = asyncio.create_task(pool.open(MP3, is_whole=False).write(SAMPLES))
    await asyncio.sleep(0)
    for _ in range(20):
        pool.make_round()
    with pytest.raises(SynthesisError, match="died"):
        await asyncio.wait_for(writing, 10)


@with_pool()
async def test_a_process_that_hangs_is_killed_though_its_clients_have_left(pool):
    (process,) = pool.processes
    os.kill(process.child.pid, signal.SIGSTOP)
    pool.open(MP3, is_whole=False).drop()
    for _ in range(20):
        pool.make_round()
    try:
        await asyncio.wait_for(process.ended.wait(), 10)
    finally:
        process.child.kill()  # or closing the pool would wait for it
    await has_capacity(pool)
    assert await joined(encode_stream(chunks(), MP3, pool)) == alone(MP3)


@with_pool()
async def test_a_process_that_stops_answering_is_no_capacity_until_it_answers(pool):
    async with paused(pool):
        writing = asyncio.create_task(pool.open(MP3, is_whole=False).write(SAMPLES))
        await asyncio.sleep(0)
        for _ in range(2):
            pool.make_round()
        assert pool.load > 1
    await writing
    assert pool.load < 1


def test_processes_are_light_and_end_when_the_server_is_killed():
    script = """
import asyncio
from vllm_voxtalker.workers.encoders.pool import EncoderPool
async def serve():
    pool = EncoderPool(2)
    await pool.start()
    print(flush=True)
    await asyncio.Event().wait()
asyncio.run(serve())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            children = psutil.Process(server.pid).children()
            libraries = [area.path for child in children for area in child.memory_maps()]
        finally:
            server.kill()
        server.communicate(timeout=60)  # they hold its output open for as long as they live
    assert len(children) == 2
    assert any("libavcodec" in path for path in libraries)
    assert not any("libtorch" in path for path in libraries)


@with_pool(size=2)
async def test_batches_are_spread_over_the_encoders_and_keep_no_stream_out(pool):
    async def waiting_for_the_engine():
        yield await asyncio.Future()

    async def open_files(sending):
        files = (encode_whole(waiting_for_the_engine(), MP3, pool, sending) for _ in range(8))
        tasks = list(map(asyncio.create_task, files))
        await asyncio.sleep(0)
        load, counts = pool.load, [len(process.streams) for process in pool.processes]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return load > 0, counts

    assert await open_files(Sending.WHOLE) == (True, [4, 4])
    assert await open_files(Sending.BATCH) == (False, [4, 4])
