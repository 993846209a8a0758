"""An encoder process. Its standard input is a socket, and it ends when the other end closes.

It works a short slice at a time, always for the client who has the least audio left to play.
"""

import gc
import json
import os
import select
import socket
import time
from collections import deque
from contextlib import suppress

import numpy as np

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.audio.playback import PlaybackClock
from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.audio.write.stream import Output, StreamEncoder
from vllm_voxtalker.workers.wire import (
    LENGTH,
    Message,
    MessageReader,
    Type,
    become_a_worker,
    header,
)

_SLICE_SAMPLES = 15_360  # one or two milliseconds of work
# Those who are not playing yet rank with a client who has this many seconds left.
_OPENING_SPARE = 0.05
_WHOLE_FILE_SPARE = 1.0
# PyAV's objects form cycles, and the collector can't see the half megabyte that a codec holds.
_STREAMS_BETWEEN_COLLECTIONS = 8


class Stream:
    def __init__(self, output: Output, is_whole: bool) -> None:
        self._output = output
        self._is_whole = is_whole
        self._encoder: StreamEncoder | None = None
        self._slices: deque[Samples] = deque()
        self._parts: list[bytes] = []
        self._is_closing = self._is_pause = False
        self._length_sent = 0
        self._clock = PlaybackClock()

    def take(self, message: Message) -> None:
        samples = np.frombuffer(message.payload, np.float32)
        starts = range(0, len(samples), _SLICE_SAMPLES)
        self._slices.extend(samples[start : start + _SLICE_SAMPLES] for start in starts)
        self._is_closing = message.type == Type.CLOSE
        self._is_pause = message.type == Type.PAUSE

    def spare(self, now: float) -> float:
        if self._is_whole:
            return _WHOLE_FILE_SPARE
        return self._clock.buffered(now) if self._clock.has_started else _OPENING_SPARE

    @property
    def has_work(self) -> bool:
        return bool(self._slices) or self._is_closing

    def step(self) -> tuple[Type, bytes] | None:
        """Do a slice of the work. The last slice of a message gives its answer."""
        if self._encoder is None:
            self._encoder = StreamEncoder(*self._output)
            return None
        if self._is_closing:
            return Type.END, self._encoder.close() + LENGTH.pack(self._encoder.length)
        self._parts.append(self._encoder.write(self._slices.popleft(), self._is_pause))
        if self._slices:
            return None
        data, self._parts = b"".join(self._parts), []
        if data:
            seconds = (self._encoder.length - self._length_sent) / self._output.rate
            self._length_sent = self._encoder.length
            self._clock.add(seconds, time.monotonic())
        return Type.DATA, data


class EncoderLoop:
    def __init__(self, server: socket.socket) -> None:
        self._server = server
        self._reader = MessageReader()
        self._buffer = memoryview(bytearray(1 << 20))
        self._streams: dict[int, Stream] = {}
        self._unbilled: dict[int, float] = {}  # each stream's work since its last answer
        self._waiting: dict[int, Stream] = {}  # in order of arrival, which settles ties
        self._ended = 0

    def run(self) -> None:
        while True:
            if not self._waiting:
                select.select([self._server], [], [])
            # By the wall clock, so that a core that is shared counts as a slower one.
            began = time.monotonic()
            self._receive()
            if self._waiting:
                self._step(min(self._waiting, key=lambda id: self._waiting[id].spare(began)), began)

    def _receive(self) -> None:
        with suppress(BlockingIOError):
            size = self._server.recv_into(self._buffer, 0, socket.MSG_DONTWAIT)
            if not size:
                raise ConnectionResetError
            for message in self._reader.feed(self._buffer[:size]):
                self._obey(message)

    def _obey(self, message: Message) -> None:
        id = message.stream
        if message.type == Type.OPEN:
            stream = Stream(Output(*json.loads(message.payload)), bool(message.number))
            self._streams[id] = self._waiting[id] = stream
        elif message.type == Type.DROP:
            self._forget(id)
        elif message.type == Type.PING:
            self._server.sendall(header(Type.PING, 0))
        elif id in self._streams:  # or it has failed, and the news is on its way
            self._streams[id].take(message)
            self._waiting[id] = self._streams[id]

    def _step(self, id: int, began: float) -> None:
        stream = self._streams[id]
        try:
            answer = stream.step()
        except Exception as error:
            answer = Type.FAILED, f"{type(error).__name__}: {error}".encode()
        if not stream.has_work:
            del self._waiting[id]
        work = self._unbilled.pop(id, 0) + time.monotonic() - began
        if answer is None:
            self._unbilled[id] = work
            return
        outcome, data = answer
        self._server.sendall(header(outcome, id, work, len(data)) + data)
        if outcome != Type.DATA:
            self._forget(id)

    def _forget(self, id: int) -> None:
        for table in (self._streams, self._waiting, self._unbilled):
            table.pop(id, None)
        self._ended += 1
        if self._ended % _STREAMS_BETWEEN_COLLECTIONS == 0:
            gc.collect()


def warm_up() -> float:
    """Load every codec. Returns the CPU time that the costliest takes for a second of audio."""
    noise = np.random.default_rng(0).normal(0, 0.1, 24_000).astype(np.float32)
    costs = []
    for format in MEDIA_TYPES:
        encoder = StreamEncoder(format, 48_000, 48_000, 1.1 if format == "pcm" else 1)
        encoder.write(noise)
        began = time.process_time()
        encoder.write(noise)
        costs.append(2 * (time.process_time() - began))
        encoder.close()
    return max(costs)


if __name__ == "__main__":
    server = become_a_worker()
    cost = warm_up()
    gc.collect()
    gc.freeze()  # so that a collection walks only the streams
    with server, suppress(ConnectionError):
        server.sendall(header(Type.READY, os.getpid(), cost))
        EncoderLoop(server).run()
