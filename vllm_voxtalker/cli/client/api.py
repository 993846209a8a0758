"""The speech API as the commands use it, whether a socket lies in between or not."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import IO, Any
from urllib.parse import quote

import httpx

from vllm_voxtalker.cli.outcome import CommandError

_SPEECH, _VOICES = "/v1/audio/speech", "/v1/audio/voices"
# A full server is asked again each second, this many times.
_RETRIES = 60


class Api:
    def __init__(self, http: httpx.AsyncClient, model: str | None = None) -> None:
        self._http = http
        self._model = model

    async def say(self, text: str, fields: Mapping[str, Any], file: IO[bytes]) -> bool:
        """Write the speech to `file` as flac, and return whether it is complete.

        Only in a whole file is a runaway piece said again, so other formats are made from this.
        """
        body = {"input": text, "model": self._model, "response_format": "flac", **fields}
        async with self._ask("POST", _SPEECH, json=body) as response:
            if "x-finish-reason" not in response.headers:
                raise self._no_speech_api()
            async for block in response.aiter_bytes():
                file.write(block)
            return response.headers["x-finish-reason"] == "stop"

    async def stored_voices(self) -> list[dict[str, Any]]:
        async with self._ask("GET", _VOICES) as response:
            await response.aread()
        try:
            return response.json()["uploaded_voices"]
        except (ValueError, LookupError, TypeError):
            raise self._no_speech_api() from None

    async def store_voice(
        self, fields: Mapping[str, Any], clip: tuple[str, bytes] | None = None
    ) -> None:
        """`clip` is a file's name and bytes. With none, the voice is designed."""
        data = {name: value for name, value in fields.items() if value is not None}
        files = {"audio_sample": clip} if clip else None
        async with self._ask("POST", _VOICES, data=data, files=files):
            pass

    async def delete_voice(self, name: str) -> None:
        # A name of dots would be read as a step up the path.
        async with self._ask("DELETE", f"{_VOICES}/{quote(name, safe='').replace('.', '%2E')}"):
            pass

    @asynccontextmanager
    async def _ask(self, method: str, path: str, **content: Any) -> AsyncIterator[httpx.Response]:
        try:
            for retries_left in range(_RETRIES, -1, -1):
                async with self._http.stream(method, path, **content) as response:
                    if response.status_code == httpx.codes.OK:
                        yield response
                        return
                    if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or not retries_left:
                        await response.aread()
                        raise self._refusal(response)
                await asyncio.sleep(1)
        except httpx.RequestError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise CommandError(f"The request to {self._http.base_url} failed: {reason}.") from error

    def _refusal(self, response: httpx.Response) -> CommandError:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            return CommandError("The server wants its API key: give --api-key, or VLLM_API_KEY.")
        with suppress(ValueError, LookupError, TypeError):
            return CommandError(response.json()["error"]["message"])
        if response.status_code == httpx.codes.NOT_FOUND:
            return self._no_speech_api()
        return CommandError(f"{self._http.base_url} answered with HTTP {response.status_code}.")

    def _no_speech_api(self) -> CommandError:
        return CommandError(
            f"{self._http.base_url} has no speech API. "
            "Is it a server of VoxCPM2, started with VLLM_PLUGINS=voxtalker?"
        )
