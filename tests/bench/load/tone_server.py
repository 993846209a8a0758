"""A stand-in for the server that speaks in tones, at once, and has a fault on demand."""

import asyncio
import base64
import io
import re
from contextlib import asynccontextmanager

import numpy as np
import soundfile
import soxr
from aiohttp import web

from vllm_voxtalker.bench.templates import PATCH, RATE, VOICES, Matcher, spectra

WORDS = "alfa bravo charlie delta echo golf hotel india kilo lima mike oscar".split()  # noqa: SIM905


def tones(text, voice):
    """Each word is two patches of a low tone for the voice and a high one for the word."""
    time = np.arange(2 * PATCH) / RATE
    hum = np.sin(2 * np.pi * 150 * (1 + VOICES.index(voice)) * time)
    pitches = [800 * 1.13 ** WORDS.index(word) for word in text.split()]
    words = [0.3 * (hum + np.sin(2 * np.pi * pitch * time)) for pitch in pitches]
    return np.concatenate(words).astype(np.float32)


def write_templates(file):
    np.savez(file, **{f"{v} {word}": spectra(tones(word, v)) for v in VOICES for word in WORDS})


class ToneServer:
    """`fault` strikes the request that is `victim`th to arrive, counting from 1."""

    def __init__(self, templates, fault=None, victim=None):
        self.matcher, self.fault, self.victim = Matcher(templates), fault, victim
        self.count, self.previous = 0, None

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.add_routes(
            [web.post("/v1/audio/speech", self.speak), web.get("/metrics", self.metrics)]
        )
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def metrics(self, request):
        running = int(self.fault == "leak")
        lines = ['vllm:num_preemptions_total{engine="0"} 0.0']
        lines += [f'vllm:num_requests_running{{engine="0"}} {running}']
        return web.Response(text="\n".join(lines))

    async def speak(self, request):
        body = await request.json()
        self.count += 1
        fault = self.fault if self.victim in (self.count, "all") else None
        voice, text = re.fullmatch(r"(?:\((\w+) voice\))?(.*)", body["input"]).groups()
        if voice is None:
            clip = base64.b64decode(body["ref_audio"].partition(",")[2])
            voice = self.matcher.hear(*soundfile.read(io.BytesIO(clip))).voices[0]
        if fault == "other voice":
            voice = VOICES[VOICES.index(voice) - 1]
        samples = tones(text, voice)
        neighbour, self.previous = self.previous, samples
        samples = {"swap": neighbour, "cut": samples[:-1]}.get(fault, samples)
        if fault == "refusal":
            return web.Response(status=503, text="full")

        pcm = (soxr.resample(samples, RATE, body["sample_rate"]) * 32767).astype("<i2").tobytes()
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(pcm[:1000])
        await asyncio.sleep(600 if fault == "stall" else 0.005)
        if fault == "drop":
            request.transport.abort()
        else:
            await response.write(pcm[1000:])
        return response
