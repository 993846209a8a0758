"""An encoder process, each stream in it and what that costs, as an event loop sees them."""

import asyncio
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.errors import SynthesisError
from vllm_voxtalker.workers.supervisor import WorkerProcess
from vllm_voxtalker.workers.wire import LENGTH, Message, Type

# In seconds of audio: how far back the average looks, and what the first guess counts for.
_MEMORY = 200
_GUESS_WEIGHT = 10

Kind = tuple[Format, bool, int, bool]

_DIED = "The process that was encoding this audio died. Send the request again."


def kind_of(output: Output) -> Kind:
    """Streams of one kind cost about the same, and there are few kinds."""
    tempo = 0 if output.speed == 1 else math.ceil(output.speed)
    is_plain_rate = output.rate == output.source_rate or output.is_cheap
    return output.format, is_plain_rate, tempo, output.volume > 1


class Costs:
    """A cost is seconds of work for a second of playing, which is one stream's share of a core."""

    def __init__(self, guess: float) -> None:
        self._guess = guess, float(_GUESS_WEIGHT)
        self._averages: dict[Kind, tuple[float, float]] = {}  # a cost, and its weight

    def count(self, kind: Kind, work: float, seconds: float) -> None:
        cost, weight = self._averages.get(kind, self._guess)
        total = weight + seconds
        self._averages[kind] = (cost * weight + work) / total, min(total, _MEMORY)

    def load(self, streams: Iterable[tuple[Kind, int]]) -> float:
        return sum(count * self._averages.get(kind, self._guess)[0] for kind, count in streams)


class EncoderProcess(WorkerProcess):
    def __init__(self) -> None:
        super().__init__("vllm_voxtalker.workers.encoders.worker")
        self.streams: dict[int, RemoteEncoder] = {}
        self.kinds: Counter[Kind] = Counter()  # of those that have had work of late
        self.batch_kinds: Counter[Kind] = Counter()  # batches' are counted apart
        self.silent_rounds = 0  # since the last message

    @property
    def is_answering(self) -> bool:
        """One silent round may have begun a moment ago."""
        return self.is_ready and self.silent_rounds <= 1

    def begin_round(self) -> None:
        """Its streams can't be relied on to make it speak: if it hangs, their clients leave."""
        for stream in self.streams.values():
            stream.set_counted(stream.has_worked)
            stream.has_worked = False
        if self.is_ready:
            self.silent_rounds += 1
            self.send(Type.PING, 0)

    def receive(self, message: Message) -> None:
        self.silent_rounds = 0
        if stream := self.streams.get(message.stream):
            stream.receive(message)

    def fail_open_work(self) -> None:
        for stream in self.streams.values():
            stream.fail(_DIED)


class RemoteEncoder:
    """A `StreamEncoder` in an encoder process. Call `drop` last, whatever has happened."""

    _ids = itertools.count(1)  # 0 is for messages of no stream

    def __init__(
        self,
        process: EncoderProcess,
        output: Output,
        is_whole: bool,
        is_batch: bool,
        report_work: Callable[[Output, float, float], None],
    ) -> None:
        """`report_work` is told the seconds of work that some seconds of playing took."""
        self.output = output
        self.length = 0  # known once it is closed
        self._process = process
        self._kinds = process.batch_kinds if is_batch else process.kinds
        self._report_work = report_work
        self._id = next(self._ids)
        self._answer: asyncio.Future[Message] | None = None
        self._failure = _DIED if process.ended.is_set() else None
        self._is_closed = False
        process.streams[self._id] = self
        self.has_worked, self._is_counted = True, False
        self.set_counted(True)
        process.send(Type.OPEN, self._id, json.dumps(output).encode(), is_whole)

    async def write(self, samples: Samples, is_pause: bool = False) -> bytes:
        if not len(samples):
            return b""
        payload = np.ascontiguousarray(samples, np.float32).data.cast("B")
        if is_pause:  # it says nothing of what speech costs
            return (await self._ask(Type.PAUSE, payload)).payload
        answer = await self._ask(Type.WRITE, payload)
        seconds = len(samples) / self.output.source_rate / self.output.speed
        self._report_work(self.output, answer.number, seconds)
        return answer.payload

    async def close(self) -> bytes:
        answer = await self._ask(Type.CLOSE, b"")
        self._is_closed = True
        self._report_work(self.output, answer.number, 0)
        (self.length,) = LENGTH.unpack(answer.payload[-LENGTH.size :])
        return answer.payload[: -LENGTH.size]

    def drop(self) -> None:
        del self._process.streams[self._id]
        self.set_counted(False)
        if not self._is_closed:
            self._process.send(Type.DROP, self._id)

    def set_counted(self, is_counted: bool) -> None:
        if is_counted != self._is_counted:
            self._kinds[kind_of(self.output)] += is_counted - self._is_counted
            self._is_counted = is_counted

    def receive(self, message: Message) -> None:
        if message.type == Type.FAILED:
            self.fail(f"The audio could not be encoded. {message.payload.decode()}")
        elif self._answer is not None and not self._answer.done():
            self._answer.set_result(message)

    def fail(self, reason: str) -> None:
        self._failure = reason
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(SynthesisError(reason))

    def _ask(self, type: Type, payload: bytes | memoryview) -> asyncio.Future[Message]:
        if self._failure is not None:
            raise SynthesisError(self._failure)
        self.has_worked = True
        self.set_counted(True)
        self._process.send(type, self._id, payload)
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer
