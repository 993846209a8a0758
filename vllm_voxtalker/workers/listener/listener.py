"""The listener as an event loop sees it: a process of its own, kept running. It loads no torch."""

import asyncio
import itertools
import logging
import math
import pickle
import time
from collections.abc import Sequence
from typing import Any

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import OverloadedError, SynthesisError
from vllm_voxtalker.workers.listener.files import bad_listener
from vllm_voxtalker.workers.listener.heard import Hearing, Transcript
from vllm_voxtalker.workers.supervisor import ChildProcess
from vllm_voxtalker.workers.wire import Reader, Type

logger = logging.getLogger("vllm.voxtalker")

RETRY_SECONDS = 2
_MOST_WAITING_BYTES = 1 << 30
_DIED = "The listener's process died. Send the request again."


class Listener:
    """A caller that is cancelled takes its work with it.

    Calls raise `OverloadedError` after `max_seconds` for each 30 s of audio, and `SynthesisError`
    if the process dies or can't hear that audio.
    """

    def __init__(self, name: str, device: str, max_seconds: float) -> None:
        self._name, self._device, self._max_seconds = name, device, max_seconds
        self._ids = itertools.count(1)
        self._waiting_bytes = 0

    async def start(self) -> None:
        """Returns when the model is warm. The process ends with this one, or with `close`."""
        self.process = _Process()
        await self.process.start(self._name, self._device)
        if (problem := await self.process.problem) is not None:
            await self.process.end()
            raise bad_listener(self._name, f"could not be loaded: {problem.rstrip('.')}")
        self._keeper = asyncio.create_task(self._keep())
        logger.info("Listening with %s on %s.", self._name, self._device)

    async def close(self) -> None:
        self._keeper.cancel()
        await self.process.end()

    async def hear(self, audio: Audio, words: Sequence[str]) -> Hearing:
        """`words` keep their case and punctuation. The language is found from the audio."""
        return await self._ask(audio, list(words))

    async def transcribe(self, audio: Audio) -> Transcript:
        return await self._ask(audio, None)

    async def _ask(self, audio: Audio, words: list[str] | None) -> Any:
        process, id, began = self.process, next(self._ids), time.monotonic()
        if process.ended.is_set():
            raise SynthesisError(_DIED)
        if self._waiting_bytes + process.unsent_bytes > _MOST_WAITING_BYTES:
            raise OverloadedError("The listener has too much to hear. Try again soon.")
        seconds = self._max_seconds * max(1, math.ceil(audio.seconds / 30))
        answer = process.answers[id] = asyncio.get_running_loop().create_future()
        process.send(Type.WRITE, id, pickle.dumps((audio, words), pickle.HIGHEST_PROTOCOL))
        self._waiting_bytes += audio.samples.nbytes
        try:
            async with asyncio.timeout(seconds):
                return await answer
        except TimeoutError:
            # One that is only busy has answered others meanwhile. Long work proves nothing.
            if process.last_message < began and words is not None and audio.seconds <= 30:
                process.child.kill()
            raise OverloadedError(
                f"The listener gave no answer in {seconds:g} s. Try again soon."
            ) from None
        finally:
            self._waiting_bytes -= audio.samples.nbytes
            if process.answers.pop(id, None) is not None:
                process.send(Type.DROP, id)

    async def _keep(self) -> None:
        while True:
            await self.process.ended.wait()
            status = await self.process.end()
            logger.error("The listener's process ended with status %d. Starting another.", status)
            if (problem := self.process.problem.result()) is not None:
                logger.error("It could not load %s: %s", self._name, problem)
                await asyncio.sleep(RETRY_SECONDS)
            process = _Process()
            try:
                await process.start(self._name, self._device)
            except OSError as error:
                logger.error("No process could be started for the listener: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self.process = process


class _Process(ChildProcess):
    """Takes work as soon as it has started, and does it once the model has loaded."""

    def __init__(self) -> None:
        self.answers: dict[int, asyncio.Future[Any]] = {}
        # None once it is ready, or else why it never will be.
        self.problem: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.Event()
        self.last_message = math.inf  # loading may take any time
        self._reader = Reader()

    async def start(self, name: str, device: str) -> None:
        await self.spawn("vllm_voxtalker.workers.listener.worker", name, device)

    async def end(self) -> int:
        self.close()
        self.child.kill()
        return await self.exit_status()

    @property
    def unsent_bytes(self) -> int:
        return self._transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        for type, id, _, payload in self._reader.feed(data):
            self.last_message = time.monotonic()
            if not self.problem.done():
                self.problem.set_result(None if type == Type.READY else payload.decode())
            elif (answer := self.answers.pop(id, None)) is None or answer.done():
                continue
            elif type == Type.DATA:
                answer.set_result(pickle.loads(payload))
            else:
                answer.set_exception(SynthesisError(f"The listener failed. {payload.decode()}"))

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set()
        if not self.problem.done():
            self.problem.set_result("its process died")
        for answer in self.answers.values():
            if not answer.done():
                answer.set_exception(SynthesisError(_DIED))
