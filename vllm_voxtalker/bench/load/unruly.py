"""Clients that keep within a server's default limits, and are otherwise as bad as they can be."""

import asyncio
import base64
import fcntl
import io
import ipaddress
import json
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import aiohttp
import numpy as np
import soundfile

SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
CHARACTERS = 100_000
NEVER_ASKED = "the silent host was never asked"
_JSON = {"content-type": "application/json"}
_PAUSE_SECONDS = 0.05  # after an answer, so that refusals don't make a flood of their own


@dataclass(frozen=True)
class UnrulyTarget:
    url: str
    api_key: str | None
    sentences: tuple[str, ...]  # that its model can say
    voices_folder: Path | None

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def obstacle(self, kind: str) -> str | None:
        """Why that kind of client can't be played."""
        if kind == "locked-out uploads" and self.voices_folder is None:
            return "holding the lock needs --lock"
        if kind == "a silent clip host" and not _is_loopback(urlsplit(self.url).hostname or ""):
            return "the host listens on 127.0.0.1, and the server's URL is not on this machine"
        return None


class _Crowd:
    """Each method starts clients that go on until they are cancelled."""

    def __init__(self, target: UnrulyTarget, session: aiohttp.ClientSession, stack: AsyncExitStack):
        self._target, self._session, self._stack = target, session, stack
        self._url = target.url.rstrip("/")
        prose = " ".join(f"{each.rstrip('.')}." for each in target.sentences) + " "
        self._prose = (prose * (CHARACTERS // len(prose) + 1))[:CHARACTERS]
        self.tasks: list[asyncio.Task[None]] = []
        self.events: Counter[str] = Counter()

    async def flood_sockets(self) -> None:
        async def flood() -> None:
            socket = await self._open_socket(stream_audio=True)
            for start in range(0, CHARACTERS, 4):
                await socket.send_json(
                    {"type": "input.text", "text": self._prose[start : start + 4]}
                )
                if start % 1000 == 0:
                    await asyncio.sleep(0)  # for the other clients of this process
            self.events["floods sent"] += 1
            async for _ in socket:
                pass

        self._start(2, flood)

    async def send_huge_texts(self) -> None:
        for text in (self._prose, ". " * 20_000 + "one", "a" * CHARACTERS):
            self._start(2, self._post, SPEECH, {"input": text}, 0.5)

    async def send_huge_clips(self) -> None:
        head = json.dumps({"input": self._target.sentences[0], "max_new_tokens": 1})[:-1].encode()
        head += b', "ref_audio": "data:audio/wav;base64,'
        clip, numbers = _huge_clip(), count()

        async def parts() -> AsyncIterator[bytes]:
            yield head
            for start in range(0, len(clip), 1 << 20):
                yield clip[start : start + (1 << 20)]
            yield b'%016d"}' % next(numbers)  # so that no cache has it

        self._start(1, lambda: self._post(SPEECH, None, data=parts(), headers=_JSON))

    async def send_batches(self) -> None:
        items = [{"input": each} for each in islice(cycle(self._target.sentences), 64)]
        self._start(2, self._post, f"{SPEECH}/batch", {"items": items})

    async def upload_while_locked(self) -> None:
        assert self._target.voices_folder is not None
        name, clip = f"load-{uuid4().hex}", _noise(2, 16_000, 1)
        self._stack.push_async_callback(self._session.delete, f"{self._url}{VOICES}/{name}")
        self._target.voices_folder.mkdir(parents=True, exist_ok=True)
        lock = self._stack.enter_context((self._target.voices_folder / "lock").open("ab"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._stack.push_async_callback(asyncio.sleep, 0.2)  # for the server to see them leave

        async def upload() -> None:
            form = aiohttp.FormData({"name": name, "consent": "noise, made for a load check"})
            form.add_field("audio_sample", clip, filename="noise.wav")
            await self._post(VOICES, None, data=form)

        self._start(32, upload, spacing=0.01)

    async def name_a_silent_host(self) -> None:
        def keep(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.events.pop(NEVER_ASKED, None)
            self.events["fetches unanswered"] += 1
            self._stack.callback(writer.close)

        host = await asyncio.start_server(keep, "127.0.0.1", 0)
        self._stack.callback(host.close)
        self.events[NEVER_ASKED] = 1
        url = f"http://127.0.0.1:{host.sockets[0].getsockname()[1]}/clip.wav"

        async def configure() -> None:
            async for _ in await self._open_socket(ref_audio=url):
                pass

        self._start(4, configure)
        self._start(64, self._post, SPEECH, {"input": "Hello.", "ref_audio": url}, spacing=0.01)

    async def stop_reading(self) -> None:
        async def ask(format: str) -> None:
            body = {"input": self._prose, "response_format": format}
            async with self._session.post(self._url + SPEECH, json=body) as response:
                self.events[f"HTTP {response.status}"] += 1
                await asyncio.Event().wait()

        async def half_a_body() -> AsyncIterator[bytes]:
            yield b'{"input": "'
            await asyncio.Event().wait()

        for format in ("pcm", "mp3"):
            self._start(4, ask, format, spacing=0.05)
        self._start(16, lambda: self._post(SPEECH, None, data=half_a_body(), headers=_JSON))

    async def leave(self) -> None:
        rng, body = random.Random(0), {"input": self._prose[:900]}
        self._start(8, lambda: self._post(SPEECH, body, rng.uniform(0, 0.1)))

    def _start(
        self, clients: int, act: Callable[..., Awaitable[None]], *args: Any, spacing: float = 0
    ) -> None:
        async def repeat(delay: float) -> None:
            await asyncio.sleep(delay)
            while True:
                try:
                    await act(*args)
                except aiohttp.ClientError as error:
                    self.events[f"failed with {type(error).__name__}"] += 1
                await asyncio.sleep(_PAUSE_SECONDS)

        self.tasks += [asyncio.create_task(repeat(spacing * index)) for index in range(clients)]

    async def _post(self, path: str, body: Any, patience: float | None = None, **rest: Any) -> None:
        self.events["requests"] += 1
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(patience),
                self._session.post(self._url + path, json=body, **rest) as response,
            ):
                self.events[f"HTTP {response.status}"] += 1
                async for _ in response.content.iter_any():
                    pass

    async def _open_socket(self, **config: Any) -> aiohttp.ClientWebSocketResponse:
        """It ends with no closing handshake."""
        socket = await self._session.ws_connect(f"{self._url}{SPEECH}/stream", compress=15)
        self.events["sockets"] += 1
        await socket.send_json({"type": "session.config", **config})
        return socket


KINDS: dict[str, Callable[[_Crowd], Awaitable[None]]] = {
    "flooded sockets": _Crowd.flood_sockets,
    "huge texts": _Crowd.send_huge_texts,
    "huge clips": _Crowd.send_huge_clips,
    "batches": _Crowd.send_batches,
    "locked-out uploads": _Crowd.upload_while_locked,
    "a silent clip host": _Crowd.name_a_silent_host,
    "stalled readers and senders": _Crowd.stop_reading,
    "clients that leave": _Crowd.leave,
}


def prepare() -> None:
    _huge_clip()


def play(kind: str, target: UnrulyTarget, seconds: float) -> Counter[str]:
    """Returns a count of what the clients did and were told."""
    return asyncio.run(_play(kind, target, seconds))


async def _play(kind: str, target: UnrulyTarget, seconds: float) -> Counter[str]:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, headers=target.headers) as session,
        AsyncExitStack() as stack,
    ):
        crowd = _Crowd(target, session, stack)
        await KINDS[kind](crowd)
        ended, _ = await asyncio.wait(crowd.tasks, timeout=seconds)
        for task in crowd.tasks:
            task.cancel()
        await asyncio.wait(crowd.tasks)
        for task in ended:
            task.result()
    return crowd.events


@cache
def _huge_clip() -> bytes:
    """31 MB of base64 with no padding."""
    wav = _noise(30, 192_000, 2)
    return base64.b64encode(wav[: len(wav) // 3 * 3])


def _noise(seconds: int, rate: int, channels: int) -> bytes:
    samples = np.random.default_rng(0).integers(-3000, 3000, (seconds * rate, channels), np.int16)
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
    return file.getvalue()


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
