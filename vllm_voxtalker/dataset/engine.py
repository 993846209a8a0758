"""An engine in a Ray actor. Rows reach it as items of the speech API's batches, with no socket."""

import asyncio
import gc
import io
import json
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, as_completed
from contextlib import AsyncExitStack
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import httpx
import orjson
import pybase64
import soundfile
import uvloop

from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.own_engine import own_engine
from vllm_voxtalker.dataset.fields import Request
from vllm_voxtalker.errors import SynthesisError

_BATCH = httpx.URL("http://engine/v1/audio/speech/batch")
_FINGERPRINT = httpx.URL("http://engine/v1/audio/fingerprint")
_HEALTH = httpx.URL("http://engine/health")
_JSON = {"content-type": "application/json"}
# As many as batches may have of the largest engine. More would only wait, and be polled.
_OPEN_ROWS = 256
_KEPT = "seed", "finish_reason", "fingerprint", "words", "estimated", "verification"
_AUDIO_KEY = b'"audio_data":"'
_CLOSE_SECONDS = 20


class Spoken(NamedTuple):
    """A row's audio file and what is known of it, or else only its `error`."""

    audio: bytes | None
    facts: dict[str, Any]


class RowEngine:
    """Its event loop has a thread of its own, so any number of threads may call `say`."""

    def __init__(self, args: Namespace) -> None:
        """`args` are those of `own_engine`. Call this on the main thread."""
        self._loop, self._stack = uvloop.new_event_loop(), AsyncExitStack()
        self._open = asyncio.Semaphore(_OPEN_ROWS)
        self._fingerprints: dict[str, str | None] = {}
        self._has_spoken = False
        self._failure: CommandError | None = None
        try:
            self._transport = self._loop.run_until_complete(self._connect(args))
        except* CommandError as errors:  # Ray would bury one from a constructor in its own text
            self._failure = CommandError(str(errors.exceptions[0]))
        else:
            Thread(target=self._loop.run_forever, daemon=True).start()

    async def _connect(self, args: Namespace) -> httpx.AsyncBaseTransport:
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # an engine never spans machines
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        flags = [*args.vllm_flags, "--allowed-local-media-path=/"]  # only we can ask this engine
        starting = own_engine(Namespace(**vars(args) | {"vllm_flags": flags}))
        app = await self._stack.enter_async_context(starting)
        gc.freeze()  # as a server does, or each full collection takes a second
        return httpx.ASGITransport(app)

    def close(self) -> None:
        if self._loop.is_running():
            self._start(self._stack.aclose()).result(_CLOSE_SECONDS)
            self._loop.call_soon_threadsafe(self._loop.stop)

    def say(self, requests: Mapping[int, Request]) -> Iterator[tuple[int, Spoken]]:
        """Each row as soon as it is finished. Replies are unpacked on the caller's thread."""
        asked = {self._start(self._post(_body(each))): key for key, each in requests.items()}
        try:
            for future in as_completed(asked):
                yield asked.pop(future), self._unpack(future)
        finally:
            for future in asked:
                future.cancel()

    def fingerprint(self, request: Request) -> str | None:
        """The one that its speech would have now, or None if its voice is gone."""
        voice = "" if "ref_audio" in request else request.get("voice", "")
        if voice not in self._fingerprints:
            asking = httpx.Request("GET", _FINGERPRINT, params={"voice": voice})
            reply = self._start(self._send(asking)).result()
            self._fingerprints[voice] = reply.json().get("fingerprint")
        return self._fingerprints[voice]

    def _start(self, work: Any) -> Any:
        if self._failure:
            work.close()
            raise self._failure
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _post(self, body: bytes) -> httpx.Response:
        async with self._open:
            return await self._send(httpx.Request("POST", _BATCH, content=body, headers=_JSON))

    async def _send(self, request: httpx.Request) -> httpx.Response:
        reply = await self._transport.handle_async_request(request)
        await reply.aread()
        return reply

    def _unpack(self, asked: Future[httpx.Response]) -> Spoken:
        if crash := asked.exception():  # a server would answer 500, and go on with the others
            result: dict[str, Any] = {"error": f"The engine failed on this row: {crash!r:.300}"}
        else:
            body, audio = _parse(asked.result().content)
            result = {"error": body["error"]["message"]} if "error" in body else body["results"][0]
        if "error" in result:
            self._check_health()
            return Spoken(None, {"error": result["error"].removeprefix("items.0.")})
        self._has_spoken = True
        with soundfile.SoundFile(io.BytesIO(audio)) as file:
            facts = {"duration": round(file.frames / file.samplerate, 4)}
        return Spoken(audio, facts | {name: result[name] for name in _KEPT if name in result})

    def _check_health(self) -> None:
        """A dead engine would fail every row that is left, and faster than the others say them."""
        if self._start(self._send(httpx.Request("GET", _HEALTH))).result().is_success:
            return
        if self._has_spoken:
            os._exit(1)  # Ray starts this actor again, with the batches that it had
        raise SynthesisError("An engine died before it had said a row. --verbose shows its log.")


def _parse(reply: bytes) -> tuple[Any, bytes]:
    """The audio is cut out first. Parsing it as JSON would hold up the event loop's thread."""
    start = end = 0
    if (key := reply.find(_AUDIO_KEY)) >= 0:
        end = reply.index(b'"', start := key + len(_AUDIO_KEY))
    audio = pybase64.b64decode(memoryview(reply)[start:end], validate=True)
    return orjson.loads(reply[:start] + reply[end:]), audio


def _body(request: Request) -> bytes:
    if clip := request.get("ref_audio"):
        request = request | {"ref_audio": Path(clip).as_uri()}
    return json.dumps({"items": [request]}).encode()


def engine_arguments(args: Namespace) -> Namespace:
    """With whole paths, as an actor has another working folder."""
    paths = {name: vars(args)[name] for name in ("model", "listener")}
    whole = {name: str(Path(p).resolve()) for name, p in paths.items() if p and Path(p).is_dir()}
    voices = args.voices_folder and Path(args.voices_folder).expanduser().resolve()
    return Namespace(**vars(args) | whole | {"voices_folder": voices})
