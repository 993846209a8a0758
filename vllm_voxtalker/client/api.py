"""The speech API as the commands use it, whether a socket lies in between or not."""

import asyncio
import math
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import IO, Any
from urllib.parse import quote

import httpx
import pybase64

from vllm_voxtalker.client.heard import SpeechReport
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.own_engine import own_engine
from vllm_voxtalker.voices.file import VoiceInfo


class Clients(AsyncExitStack):
    """One client with many connections looks at each of them, several times, for every request.
    With a book's hundreds, that takes longer than the engine does."""

    def __init__(self, make: Callable[[], httpx.AsyncClient]) -> None:
        super().__init__()
        self._make = make
        self._idle: list[httpx.AsyncClient] = []

    @asynccontextmanager
    async def stream(self, method: str, path: str, **content: Any) -> AsyncIterator[httpx.Response]:
        if self._idle:
            client = self._idle.pop()
        else:
            client = self._make()
            self.push_async_callback(client.aclose)
        try:
            async with client.stream(method, path, **content) as response:
                yield response
        finally:
            self._idle.append(client)


_SPEECH, _VOICES = "/v1/audio/speech", "/v1/audio/voices"
_BATCH, _FINGERPRINT = f"{_SPEECH}/batch", "/v1/audio/fingerprint"
_VOICE_FIELDS = "name", "consent", "ref_text", "speaker_description"


class Api:
    """A full server is asked again each second, until it has taken nothing for `patience` s."""

    def __init__(self, clients: Clients, url: str, model: str | None, patience: float) -> None:
        self._clients = clients
        self._url = url
        self._model = model
        self._patience = patience
        self._last_answer = 0.0

    async def say(self, text: str, fields: Mapping[str, Any], file: IO[bytes]) -> SpeechReport:
        """Write the speech to `file` as flac.

        Only in a whole file is every runaway said again, so other formats are made from this.
        """
        body = {"input": text, "model": self._model, "response_format": "flac", **fields}
        if body.get("word_timestamps"):
            return await self._say_with_times(body, file)
        async with self._ask("POST", _SPEECH, json=body) as response:
            if "x-finish-reason" not in response.headers:
                raise self._no_speech_api()
            async for block in response.aiter_bytes():
                file.write(block)
            return SpeechReport(
                finish_reason=response.headers["x-finish-reason"],
                fingerprint=response.headers.get("x-fingerprint"),
            )

    async def _say_with_times(self, body: dict[str, Any], file: IO[bytes]) -> SpeechReport:
        """A batch is the one reply with both a whole file and its words."""
        async with self._reply("POST", _BATCH, json={"items": [body]}) as reply:
            (result,) = reply["results"]
            if "error" in result:
                raise CommandError(str(result["error"]))
            file.write(pybase64.b64decode(result["audio_data"]))
            return SpeechReport.model_validate(result)

    async def fingerprint(self, voice: str | None) -> str:
        query = {"model": self._model or "", "voice": voice or ""}
        async with self._reply("GET", _FINGERPRINT, params=query) as reply:
            return str(reply["fingerprint"])

    async def stored_voices(self) -> list[dict[str, Any]]:
        async with self._reply("GET", _VOICES) as reply:
            return reply["uploaded_voices"]

    async def store_voice(
        self, info: VoiceInfo, *, clip: tuple[str, bytes] | None = None, **options: Any
    ) -> dict[str, Any]:
        """`clip` is a file's name and bytes. With none, the voice is designed."""
        fields = {name: vars(info)[name] for name in _VOICE_FIELDS} | options
        data = {name: value for name, value in fields.items() if value is not None}
        files = {"audio_sample": clip} if clip else None
        async with self._reply("POST", _VOICES, data=data, files=files) as reply:
            return dict(reply["voice"])

    async def delete_voice(self, name: str) -> None:
        # A name of dots would be read as a step up the path.
        async with self._ask("DELETE", f"{_VOICES}/{quote(name, safe='').replace('.', '%2E')}"):
            pass

    @asynccontextmanager
    async def _reply(self, method: str, path: str, **content: Any) -> AsyncIterator[Any]:
        """Its JSON. If the block can't read that, some other kind of server has answered."""
        async with self._ask(method, path, **content) as response:
            await response.aread()
        try:
            yield response.json()
        except (ValueError, LookupError, TypeError):
            raise self._no_speech_api() from None

    @asynccontextmanager
    async def _ask(self, method: str, path: str, **content: Any) -> AsyncIterator[httpx.Response]:
        began = time.monotonic()
        try:
            while True:
                async with self._clients.stream(method, path, **content) as response:
                    if response.status_code == httpx.codes.OK:
                        self._last_answer = time.monotonic()
                        yield response
                        return
                    is_late = time.monotonic() > max(began, self._last_answer) + self._patience
                    if (seconds := _retry_seconds(response)) is None or is_late:
                        await response.aread()
                        raise self._refusal(response)
                if seconds > 1:  # a tenant's rate is waited for, however long that takes
                    began = time.monotonic() + seconds
                await asyncio.sleep(seconds)
        except httpx.RequestError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise CommandError(f"The request to {self._url} failed: {reason}.") from error

    def _refusal(self, response: httpx.Response) -> CommandError:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            return CommandError(
                "The server refused the API key, or wants one: give --api-key, or VLLM_API_KEY."
            )
        with suppress(ValueError, LookupError, TypeError):
            return CommandError(response.json()["error"]["message"])
        if response.status_code == httpx.codes.NOT_FOUND:
            return self._no_speech_api()
        return CommandError(f"{self._url} answered with HTTP {response.status_code}.")

    def _no_speech_api(self) -> CommandError:
        return CommandError(
            f"{self._url} has no speech API. "
            "Is it a server of VoxCPM2, started with `voxtalker serve`?"
        )


def _retry_seconds(response: httpx.Response) -> int | None:
    """None if waiting won't help, as with a tenant's limit on voices."""
    if response.status_code not in (429, 503) or response.headers.get("x-should-retry") == "false":
        return None
    seconds = response.headers.get("retry-after", "")
    return max(1, int(seconds)) if seconds.isdecimal() else 1


# A whole file's first byte comes only when its last word has been said.
_TIMEOUT = httpx.Timeout(None, connect=30)
# A proxy may close an idle connection soon, which could race with its reuse.
_LIMITS = httpx.Limits(keepalive_expiry=2)
_PATIENCE_SECONDS = 60
_OWN_URL = "http://engine"


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Api]:
    if args.url:
        headers = {"authorization": f"Bearer {args.api_key}"} if args.api_key else {}
        make = partial(
            httpx.AsyncClient,
            base_url=args.url,
            headers=headers,
            timeout=_TIMEOUT,
            limits=_LIMITS,
            verify=httpx.create_ssl_context(),  # which is slow to make
        )
        async with Clients(make) as clients:
            yield Api(clients, args.url, args.model, _PATIENCE_SECONDS)
    else:
        async with own_engine(args) as app:
            transport = httpx.ASGITransport(app)
            make = partial(httpx.AsyncClient, base_url=_OWN_URL, transport=transport)
            async with Clients(make) as clients:
                # Only our own requests fill this engine.
                yield Api(clients, _OWN_URL, None, math.inf)
