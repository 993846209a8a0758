"""Asks a server for speech and for its metrics."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.bench.templates import RATE

SILENCE_SECONDS = 300
METRICS_SECONDS = 10


@dataclass(frozen=True)
class HangUp:
    """Leave this long after asking, or with no time given, at the first audio."""

    seconds: float | None = None


@dataclass
class Call:
    """What happened to one request. Times are those of `time.monotonic`."""

    began: float = field(default_factory=time.monotonic)
    first_audio: float | None = None
    ended: float = 0.0
    hung_up: bool = False
    error: str | None = None


def speech_body(text: str, seed: int, **fields: Any) -> bytes:
    """Asks for a stream, because a whole file would hide a runaway by saying it again."""
    body = {"input": text, "seed": seed, "response_format": "pcm", "sample_rate": RATE}
    return json.dumps(body | fields).encode()


def samples_of(pcm: bytes) -> Samples:
    return np.frombuffer(pcm, "<i2", len(pcm) // 2) / np.float32(32768)


class Client:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session, self._url = session, url.rstrip("/")

    async def say(self, body: bytes, hang_up: HangUp | None = None) -> tuple[Call, bytes]:
        """A failure is recorded in the call, not raised."""
        call, chunks = Call(), []
        try:
            async with (
                asyncio.timeout(hang_up.seconds if hang_up else None),
                self._session.post(f"{self._url}/v1/audio/speech", data=body) as response,
            ):
                if response.status != 200:
                    call.error = f"HTTP {response.status}: {(await response.text())[:300]}"
                else:
                    async for chunk in response.content.iter_any():
                        call.first_audio = call.first_audio or time.monotonic()
                        chunks.append(chunk)
                        # A reply that has all arrived is too late to hang up on, and is judged.
                        if hang_up and not response.content.is_eof():
                            call.hung_up = True
                            response.close()
                            break
        except aiohttp.ClientError as error:
            call.error = f"{type(error).__name__}: {error}"
        except TimeoutError:
            call.hung_up = True
        call.ended = time.monotonic()
        return call, b"".join(chunks)

    async def metric(self, *names: str) -> float | None:
        """The sum of vLLM's metrics of these names, or None if the server does not give them."""
        try:
            async with (
                asyncio.timeout(METRICS_SECONDS),
                self._session.get(f"{self._url}/metrics") as response,
            ):
                families = list(text_string_to_metric_families(await response.text()))
        except (aiohttp.ClientError, TimeoutError, ValueError):  # the last for a page of errors
            return None
        wanted = {f"vllm:{name}" for name in names}
        values = [s.value for family in families for s in family.samples if s.name in wanted]
        return sum(values) if values else None


@asynccontextmanager
async def connect(url: str, api_key: str | None = None) -> AsyncIterator[Client]:
    headers = {"content-type": "application/json"}
    if api_key:
        headers["authorization"] = f"Bearer {api_key}"
    # A proxy may close an idle connection soon, which could race with its reuse.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, timeout=timeout
    ) as session:
        yield Client(session, url)
