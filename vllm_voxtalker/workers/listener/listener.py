"""The listener as an event loop sees it: one process for the whole server. It loads no torch."""

import asyncio
import itertools
import logging
import math
import pickle
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import OverloadedError, SynthesisError
from vllm_voxtalker.workers.listener.files import bad_listener
from vllm_voxtalker.workers.listener.heard import Hearing
from vllm_voxtalker.workers.supervisor import Supervisor, WorkerProcess
from vllm_voxtalker.workers.wire import Message, Type

logger = logging.getLogger("vllm.voxtalker")

_MOST_WAITING_BYTES = 1 << 30
_DIED = "The listener's process died. Send the request again."


class Listener:
    """A caller that is cancelled takes its work with it.

    Calls raise `OverloadedError` after `max_seconds` for each 30 s of audio, and `SynthesisError`
    if the process dies or can't hear that audio.
    """

    def __init__(
        self, name: str, device: str, max_seconds: float, shared_as: str | None = None
    ) -> None:
        """Listeners with the same `shared_as`, in any API worker, use one process."""
        self._name, self._device, self._max_seconds = name, device, max_seconds
        make = partial(ListenerProcess, name, device, shared_as)
        self._supervisor = Supervisor("The listener's process", make)
        self._ids = itertools.count(1)
        self._waiting_bytes = 0

    @property
    def process(self) -> "ListenerProcess":
        return self._supervisor.process

    async def start(self) -> None:
        """Returns when the model is warm. The process ends with its last user, or with `close`."""
        if (problem := await self._supervisor.start()) is not None:
            raise bad_listener(self._name, f"could not be loaded: {problem.rstrip('.')}")
        logger.info("Listening with %s on %s.", self._name, self._device)

    async def close(self) -> None:
        await self._supervisor.close()

    async def hear(self, audio: Audio, words: Sequence[str]) -> Hearing:
        """`words` keep their case and punctuation. The language is found from the audio."""
        return await self._ask(audio, list(words))

    async def transcribe(self, audio: Audio) -> str:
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
                process.kill()
            raise OverloadedError(
                f"The listener gave no answer in {seconds:g} s. Try again soon."
            ) from None
        finally:
            self._waiting_bytes -= audio.samples.nbytes
            if process.answers.pop(id, None) is not None:
                process.send(Type.DROP, id)


class ListenerProcess(WorkerProcess):
    def __init__(self, name: str, device: str, shared_as: str | None) -> None:
        module = "vllm_voxtalker.workers.listener.worker"
        super().__init__(module, name, device, shared_as=shared_as)
        self.answers: dict[int, asyncio.Future[Any]] = {}
        self.last_message = math.inf  # loading may take any time

    @property
    def unsent_bytes(self) -> int:
        return self._transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        self.last_message = time.monotonic()
        super().data_received(data)

    def receive(self, message: Message) -> None:
        if (answer := self.answers.pop(message.stream, None)) is None or answer.done():
            return
        if message.type == Type.DATA:
            answer.set_result(pickle.loads(message.payload))
        else:
            answer.set_exception(SynthesisError(f"The listener failed. {message.payload.decode()}"))

    def fail_open_work(self) -> None:
        for answer in self.answers.values():
            if not answer.done():
                answer.set_exception(SynthesisError(_DIED))
