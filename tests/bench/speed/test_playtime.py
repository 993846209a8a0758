"""Properties of the frame parsers, on seeded random streams."""

import asyncio
import base64
import json
import random
import struct
from contextlib import suppress
from itertools import pairwise

import pytest

from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.playtime import audio_in_events, playtimes

RATE = 48_000


def mp3_frame(rng, number):
    index, kbps = rng.choice([(1, 32), (5, 64), (9, 128), (14, 320)])
    padding = rng.randrange(2)
    head = bytes([0xFF, rng.choice([0xFA, 0xFB]), index << 4 | 1 << 2 | padding << 1])
    return head + rng.randbytes(3 * kbps + padding - 3)


def aac_frame(rng, number):
    size = rng.choice([7, 8191, rng.randint(7, 900)])
    fields = 1 << 22 | size << 5 | rng.getrandbits(5)
    return b"\xff\xf1\x4c" + fields.to_bytes(3) + rng.randbytes(size - 6)


def opus_page(rng, number):
    lacing = rng.randbytes(rng.randrange(6))
    head = b"OggS\0\0" + struct.pack("<q", 960 * number) + rng.randbytes(12)
    return head + bytes([len(lacing)]) + lacing + rng.randbytes(sum(lacing))


FRAMES = {"mp3": (mp3_frame, 1152), "aac": (aac_frame, 1024), "opus": (opus_page, 960)}


async def cut_anywhere(rng, data):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice([0, 3, 60])))
    for start, end in pairwise([0, *cuts, len(data)]):
        yield data[start:end]


def collect(items):
    async def run():
        return [item async for item in items]

    return asyncio.run(run())


@pytest.mark.parametrize("format", FRAMES)
def test_only_whole_frames_count_however_the_stream_is_cut(format):
    rng, (make, samples) = random.Random(0), FRAMES[format]
    for _ in range(200):
        *whole, last = (make(rng, number + 1) for number in range(rng.randint(1, 8)))
        data = b"".join(whole) + last[: rng.choice([rng.randrange(len(last)), len(last) - 1, 2])]
        seconds = collect(playtimes(cut_anywhere(rng, data), format, RATE))
        assert sum(seconds) == pytest.approx(len(whole) * samples / RATE)


@pytest.mark.parametrize("format", FRAMES)
def test_a_spoilt_stream_is_counted_or_refused(format):
    rng, (make, _) = random.Random(0), FRAMES[format]
    for _ in range(200):
        frames = [bytearray(make(rng, number + 1)) for number in range(4)]
        rng.choice(frames)[rng.randrange(7)] = rng.choice([0, 0xFF, rng.randrange(256)])
        with suppress(CheckError):
            parts = cut_anywhere(rng, b"".join(frames))
            assert all(seconds > 0 for seconds in collect(playtimes(parts, format, RATE)))


def test_events_give_their_audio_however_they_are_cut():
    rng = random.Random(0)
    for _ in range(100):
        audio = [rng.randbytes(rng.randrange(50)) for _ in range(rng.randrange(5))]
        events = [{"audio": base64.b64encode(part).decode()} for part in audio] + [{"usage": {}}]
        data = "".join(f"event: any\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        assert collect(audio_in_events(cut_anywhere(rng, data))) == audio


def test_an_mp3s_tags_count_as_no_audio():
    rng = random.Random(0)
    for _ in range(200):
        size = rng.randrange(400)
        opening = b"ID3\3\0\0\0\0" + bytes(divmod(size, 128)) + rng.randbytes(size)
        data = opening + mp3_frame(rng, 1) + b"TAG" + rng.randbytes(125)
        assert collect(playtimes(cut_anywhere(rng, data), "mp3", RATE)) == [1152 / RATE]
