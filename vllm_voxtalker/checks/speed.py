"""Runs the standard workload against a server that hosts the random checkpoint.

A scenario is KIND:NUMBER.

  clients:N   N clients in a closed loop
  poisson:R   R arrivals a second
  clip:N      N clients, each request with the same 10 s reference clip inline
  voice:N     the same, with the clip stored as a voice
  new-clips:N N clients, and a new 10 s clip arriving among them four times a second
"""

import argparse
import asyncio
import base64
import io
import itertools
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import numpy as np
import soundfile
import uvloop

from vllm_voxtalker.audio.allocator import keep_freed_buffers
from vllm_voxtalker.checks.workload import Figures, Speak, closed_loop, open_loop

RATE = 48_000
CLIP_RATE = 16_000


def clip_file(seed: int) -> bytes:
    file = io.BytesIO()
    noise = np.random.default_rng(seed).uniform(-0.3, 0.3, 10 * CLIP_RATE)
    soundfile.write(file, noise, CLIP_RATE, "PCM_16", format="WAV")
    return file.getvalue()


def inline_clip(seed: int) -> dict[str, str]:
    return {"ref_audio": f"data:audio/wav;base64,{base64.b64encode(clip_file(seed)).decode()}"}


def speaker(session: aiohttp.ClientSession, *extras: dict[str, Any]) -> Speak:
    """Requests take the `extras` in turn. They are serialised ahead, to keep the client cheap."""
    common = {"response_format": "pcm", "sample_rate": RATE}
    tails = itertools.cycle([json.dumps(common | extra)[1:].encode() for extra in extras or [{}]])
    headers = {"content-type": "application/json"}

    async def speak(text: str, patches: int) -> AsyncIterator[float]:
        body = f'{{"input": "{text}", "max_new_tokens": {patches}, '.encode() + next(tails)
        async with session.post("/v1/audio/speech", data=body, headers=headers) as response:
            if response.status != 200:
                raise RuntimeError(f"HTTP {response.status}: {await response.text()}")
            async for chunk in response.content.iter_any():
                yield len(chunk) / 2 / RATE

    return speak


async def run_scenario(session: aiohttp.ClientSession, scenario: str) -> Figures:
    kind, number = scenario.split(":")
    count = int(number)
    match kind:
        case "clients":
            return await closed_loop(speaker(session), count)
        case "poisson":
            return await open_loop(speaker(session), count)
        case "clip":
            return await closed_loop(speaker(session, inline_clip(0)), count)
        case "voice":
            form = aiohttp.FormData({"name": "benchmark", "consent": "synthetic noise"})
            form.add_field("audio_sample", clip_file(0), filename="clip.wav")
            (await session.post("/v1/audio/voices", data=form)).raise_for_status()
            return await closed_loop(speaker(session, {"voice": "benchmark"}), count)
        case "new-clips":
            cloner = speaker(session, *map(inline_clip, range(1, 65)))
            others, clips = await asyncio.gather(
                closed_loop(speaker(session), count), open_loop(cloner, 4)
            )
            return others | {f"clips_{name}": value for name, value in clips.items()}
    raise ValueError(f"There is no scenario {kind!r}.")


async def run(url: str, scenarios: list[str]) -> dict[str, Figures]:
    results = {}
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(url, connector=connector) as session:
        for scenario in scenarios:
            results[scenario] = await run_scenario(session, scenario)
            print(scenario, json.dumps(results[scenario]), file=sys.stderr, flush=True)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url")
    parser.add_argument("scenarios", nargs="+")
    args = parser.parse_args()
    keep_freed_buffers()
    print(json.dumps(uvloop.run(run(args.url, args.scenarios))))
