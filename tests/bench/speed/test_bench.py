"""The benchmark's own counting, against a server of tones whose faults are known."""

import asyncio
import base64
import io
import itertools
import json
from collections import Counter

import av
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.audio.clips import tone
from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.audio.write.stream import StreamEncoder
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.command import run
from vllm_voxtalker.bench.speed.playtime import audio_in_events, playtimes
from vllm_voxtalker.bench.speed.workload import Workload


async def cut(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


def seconds_in(parts, format):
    async def count():
        return sum([seconds async for seconds in playtimes(parts, format, 48_000)])

    return asyncio.run(count())


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
@pytest.mark.parametrize("size", [1, 1000])
def test_an_unfinished_stream_counts_for_what_a_decoder_gets_from_it(format, size):
    data = StreamEncoder(format, 48_000, 48_000).write(tone(1))
    with av.open(io.BytesIO(data), "r", {"opus": "ogg"}.get(format, format)) as container:
        decoded = sum(frame.samples for frame in container.decode()) / 48_000
    seconds = seconds_in(cut(data, size), format)
    assert seconds == pytest.approx(decoded, abs=0.007)  # Opus's decoder drops 6.5 ms
    assert seconds_in(cut(data[:-1], size), format) < seconds


@pytest.mark.parametrize("format", ["pcm", "wav", "flac"])
def test_exact_formats(format):
    data = encode_file(tone(1.5), format, 48_000, 48_000)
    assert seconds_in(cut(data, 33), format) == pytest.approx(1.5)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
def test_another_format_is_named(format):
    with pytest.raises(CheckError, match="The reply is not"):
        seconds_in(cut(bytes(100), 100), format)


def test_events():
    def event(**fields):
        return f"event: any\ndata: {json.dumps(fields)}\n\n".encode()

    delta = event(audio=base64.b64encode(bytes(9600)).decode())
    events = audio_in_events(cut(delta * 3 + event(usage={}), 777))
    assert seconds_in(events, "pcm") == pytest.approx(0.3)
    with pytest.raises(CheckError, match="it died"):
        seconds_in(audio_in_events(cut(delta + event(error={"message": "it died"}), 777)), "pcm")


def test_overload_tells_refusals_from_failures_and_dry_streams():
    fates = itertools.cycle(["good", "dry", "refused", "refused", "unexplained", "broken"])
    met, steps = Counter(), set()

    async def speak(request):
        body, fate = await request.json(), next(fates)
        met[fate] += 1
        steps.add(body["inference_timesteps"])
        if fate in ("refused", "unexplained"):
            return web.Response(
                status=503, headers={"retry-after": "1"} if fate == "refused" else {}
            )
        headers = {"content-type": MEDIA_TYPES["pcm"], "x-sample-rate": "8000"}
        reply = web.StreamResponse(headers=headers)
        await reply.prepare(request)
        patches = np.zeros((body["max_new_tokens"], 1280), "<i2")
        if fate == "dry":
            await reply.write(patches[0].tobytes())
            await asyncio.sleep(1)
        await reply.write(patches[fate != "good" :].tobytes())
        return reply

    async def measure():
        app = web.Application()
        app.router.add_post("/v1/audio/speech", speak)
        async with TestServer(app, host="127.0.0.1") as server:
            workload = Workload(seconds=2, flow_steps=50)
            return await run(str(server.make_url("")), ["overload:30:pcm"], workload=workload)

    figures = asyncio.run(measure())["overload:30:pcm"]
    assert steps == {50}
    assert figures["failed"] == met["unexplained"] + met["broken"]
    assert figures["dry_streams"] == met["dry"]
    assert met["refused"] / 2 < figures["refused"] <= met["refused"]  # but for the ramp's
