"""Runs a workload against a server, in scenarios that `options.SCENARIOS` describes."""

import argparse
import asyncio
import base64
import io
import itertools
import json
import math
import resource
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import aiohttp
import numpy as np
import soundfile
import uvloop

from vllm_voxtalker.allocator import heap_set_aside, tune_allocator
from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.client import samples_of
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.burst import BURST_REQUESTS, Burst, BurstLog
from vllm_voxtalker.bench.speed.calls import CallLog, Calls, call_figures
from vllm_voxtalker.bench.speed.kinds import CALL_RATE, DEFAULT_CALL_KIND, KINDS
from vllm_voxtalker.bench.speed.playtime import audio_in_events, playtimes
from vllm_voxtalker.bench.speed.shares import (
    MOST_PROCESSES,
    Share,
    as_check_error,
    first_of,
    in_shares,
)
from vllm_voxtalker.bench.speed.workload import (
    STANDARD,
    Figures,
    RefusedError,
    Speak,
    Workload,
    closed_loop,
    open_loop,
    overload,
)

CLIP_RATE = 16_000
CLIP_SAMPLES = 10 * CLIP_RATE
NEW_CLIPS = 64
CALLERS_IN_A_PROCESS = 250

_SPEECH, _VOICES = "v1/audio/speech", "v1/audio/voices"
Log = TypeVar("Log")


@dataclass(frozen=True)
class Bench:
    session: aiohttp.ClientSession
    connect: Callable[[], aiohttp.ClientSession]  # another session, in another process
    workload: Workload
    model: str | None

    async def play(self, pattern: str, count: int) -> Figures:
        clients = partial(closed_loop, clients=count, workload=self.workload)
        arrivals = partial(open_loop, workload=self.workload)
        match pattern:
            case "clients":
                return await clients(self._speaker())
            case "poisson":
                return await arrivals(self._speaker(), count)
            case "overload":
                return await overload(self._speaker(), count, workload=self.workload)
            case "clip":
                return await clients(self._speaker(*map(_inline, await self._clips(1))))
            case "voice":
                async with self._stored(*await self._clips(1)) as name:
                    return await clients(self._speaker({"voice": name}))
            case "new-clips":
                cloner = self._speaker(*map(_inline, await self._clips(NEW_CLIPS)))
                others, clips = await asyncio.gather(clients(self._speaker()), arrivals(cloner, 4))
                return others | {f"clips_{name}": value for name, value in clips.items()}
            case "burst":
                burst = Burst(count, self.workload, BURST_REQUESTS)
                return burst.figures(await self._spread(MOST_PROCESSES, Bench._burst, burst))
            case "calls":
                processes = math.ceil(count / CALLERS_IN_A_PROCESS)
                async with self._stored(*await self._clips(1)) as name:
                    return call_figures(await self._spread(processes, Bench._calls, count, name))
        raise ValueError(f"There is no scenario {pattern!r}.")

    async def _spread(
        self, processes: int, method: Callable[..., Awaitable[Log]], *arguments: Any
    ) -> list[Log]:
        work = partial(_play_share, self.connect, self.workload, self.model, method, arguments)
        return await in_shares(work, processes)

    async def _burst(self, share: Share, burst: Burst) -> BurstLog:
        return await burst.play(self._speaker(), share)

    async def _calls(self, share: Share, count: int, voice: str) -> CallLog:
        connect = partial(self.session.ws_connect, f"{_SPEECH}/stream", max_msg_size=0)
        return await Calls(count, self.workload).run(connect, self._call_config(voice), share)

    def _call_config(self, voice: str) -> dict[str, Any]:
        config = self._fields(voice=voice, stream_audio=True, sample_rate=CALL_RATE)
        config |= KINDS[self.workload.kind].fields
        config.pop("stream_format", None)
        return config

    def _fields(self, **fields: Any) -> dict[str, Any]:
        shared = {"model": self.model, "inference_timesteps": self.workload.flow_steps}
        return fields | {name: value for name, value in shared.items() if value}

    def _speaker(self, *extras: dict[str, Any]) -> Speak:
        """Requests take the `extras` in turn, serialised ahead to keep the client cheap."""
        kind = KINDS[self.workload.kind]
        has_events = kind.fields.get("stream_format") == "sse"
        media_type = "text/event-stream" if has_events else MEDIA_TYPES[kind.format]
        bodies = (json.dumps(self._fields(**kind.fields) | extra) for extra in extras or [{}])
        tails = itertools.cycle([body[1:].encode() for body in bodies])
        headers = {"content-type": "application/json"}

        async def speak(text: str, patches: int) -> AsyncIterator[float]:
            head = f'{{"input": {json.dumps(text)}, "max_new_tokens": {patches}, '.encode()
            async with self.session.post(_SPEECH, data=head + next(tails), headers=headers) as got:
                if got.content_type != media_type:
                    raise CheckError(f"The reply is {got.content_type}, not {media_type}.")
                parts = got.content.iter_any()
                audio = audio_in_events(parts) if has_events else parts
                rate = int(got.headers["x-sample-rate"])
                async for seconds in playtimes(audio, kind.format, rate):
                    yield seconds

        return speak

    async def _clips(self, count: int) -> list[bytes]:
        """Wavs that no cache has seen. Real weights need speech to clone, and get their own."""
        noises = np.random.default_rng().uniform(-0.3, 0.3, (count, CLIP_SAMPLES))
        if not self.workload.sentences:
            return [_wav(noise) for noise in noises]
        text = " ".join(self.workload.sentences[:4])
        body = self._fields(input=text, seed=0, response_format="pcm", sample_rate=CLIP_RATE)
        async with self.session.post(_SPEECH, json=body) as response:
            speech = np.resize(samples_of(await response.read()), CLIP_SAMPLES)
        return [_wav(speech + noise / 1000) for noise in noises]

    @asynccontextmanager
    async def _stored(self, clip: bytes) -> AsyncIterator[str]:
        """A voice under a name that none of the server's own has, for as long as it is needed."""
        name = f"benchmark-{uuid4().hex}"
        form = aiohttp.FormData({"name": name, "consent": "synthetic"})
        form.add_field("audio_sample", clip, filename="clip.wav")
        (await self.session.post(_VOICES, data=form)).release()
        try:
            yield name
        finally:
            (await self.session.delete(f"{_VOICES}/{name}")).release()


async def _play_share(
    connect: Callable[[], aiohttp.ClientSession],
    workload: Workload,
    model: str | None,
    method: Callable[..., Awaitable[Log]],
    arguments: tuple[Any, ...],
    share: Share,
) -> Log:
    async with connect() as session:
        return await method(Bench(session, connect, workload, model), share, *arguments)


def _connect(url: str, api_key: str | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"{url.rstrip('/')}/",
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        headers={"authorization": f"Bearer {api_key}"} if api_key else None,
        raise_for_status=_require_success,
    )


async def run(
    url: str,
    scenarios: list[str],
    *,
    workload: Workload = STANDARD,
    model: str | None = None,
    api_key: str | None = None,
) -> dict[str, Figures]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # the usual limit is 1,024 sockets
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results, connect = {}, partial(_connect, url, api_key)
    async with connect() as session:
        for scenario in scenarios:
            pattern, count, *kind = scenario.split(":")
            kind.append(DEFAULT_CALL_KIND if pattern in ("calls", "burst") else workload.kind)
            bench = Bench(session, connect, replace(workload, kind=kind[0]), model)
            try:
                with heap_set_aside():  # a pause in the client would count as a dry stream
                    results[scenario] = await bench.play(pattern, int(count))
            except* (aiohttp.ClientError, TimeoutError, CheckError) as errors:
                reason = as_check_error(first_of(errors))
                raise CheckError(f"{scenario} failed at {url}: {reason}") from None
            print(scenario, json.dumps(results[scenario]), file=sys.stderr, flush=True)
    return results


def report(args: argparse.Namespace) -> int:
    texts: tuple[str, ...] = ()
    if not args.random_weights:
        languages = sentences.read(args.sentences, args.encoding)
        texts = tuple(languages.get("en") or languages.get("zh", ()))
        if not texts:
            raise CheckError(f"{args.sentences} holds no sentence.")
    workload = Workload(texts, args.seconds, args.flow_steps)
    tune_allocator()
    results = uvloop.run(
        run(args.url, args.scenarios, workload=workload, model=args.model, api_key=args.api_key)
    )
    print(json.dumps(results))
    return 0


async def _require_success(response: aiohttp.ClientResponse) -> None:
    if response.status not in (200, 101):
        reason = f"HTTP {response.status}: {(await response.text())[:300]}"
        if response.status != 503:
            raise CheckError(reason)
        if not response.headers.get("retry-after", "").isdecimal():
            raise CheckError(f"Retry-After gives no seconds in {reason}")
        raise RefusedError(reason)


def _wav(samples: np.ndarray) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, CLIP_RATE, "PCM_16", format="WAV")
    return file.getvalue()


def _inline(clip: bytes) -> dict[str, str]:
    return {"ref_audio": f"data:audio/wav;base64,{base64.b64encode(clip).decode()}"}
