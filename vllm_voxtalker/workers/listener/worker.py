"""The listener's process. Its standard input is a socket, and it ends when the other end closes.

One thread reads, one hears pieces in batches, and one does the slow work: transcripts and whatever
is longer than a window. So a long recording never holds up a piece.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.wire import Reader, Type, header

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

# A GPU turns from the engine to each batch, so batches start at least this far apart.
_ROUND_SECONDS = 0.08
_GPU_BATCH = 32


class Job(NamedTuple):
    id: int
    audio: Audio
    words: list[str] | None  # None for a transcript


class Worker:
    def __init__(self, server: socket.socket) -> None:
        self._server, self._sending = server, Lock()
        self._wanted: set[int] = set()
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._slow_jobs: SimpleQueue[Job] = SimpleQueue()

    def run(self, name: str, device: str) -> None:
        _start(self._read)
        try:
            import torch

            from vllm_voxtalker.workers.listener.recogniser import Recogniser

            # On a CPU, the engine needs the other cores.
            torch.set_num_threads(max(1, torch.get_num_threads() // 4) if device == "cpu" else 1)
            recogniser = Recogniser(name, device)
        except Exception as error:
            self._fail(0, error)
            _exit(1)
        gc.freeze()
        self._send(Type.READY, 0, b"")
        _start(partial(self._do_slow_jobs, recogniser))
        while True:
            self._hear_a_batch(recogniser, 1 if device == "cpu" else _GPU_BATCH)

    def _read(self) -> None:
        reader, buffer = Reader(), memoryview(bytearray(4 << 20))
        with suppress(ConnectionError):
            while size := self._server.recv_into(buffer):
                for message in reader.feed(buffer[:size]):
                    if message.type == Type.DROP:
                        self._wanted.discard(message.stream)
                    else:
                        self._wanted.add(message.stream)
                        self._jobs.put(Job(message.stream, *pickle.loads(message.payload)))
        _exit(0)

    def _hear_a_batch(self, recogniser: "Recogniser", most: int) -> None:
        jobs = [self._jobs.get()]
        began = time.monotonic()
        while len(jobs) < most and not self._jobs.empty():
            jobs.append(self._jobs.get())
        pieces = {}
        for job in jobs:
            if job.id not in self._wanted:
                continue
            try:
                piece = None if job.words is None else recogniser.prepare(job.audio, job.words)
            except Exception as error:
                self._fail(job.id, error)
                continue
            if piece is None:
                self._slow_jobs.put(job)
            else:
                pieces[job.id] = piece
        # An error here is the device's, and ends the process.
        for id, hearing in zip(pieces, recogniser.hear_batch(list(pieces.values())), strict=True):
            self._send(Type.DATA, id, pickle.dumps(hearing))
        time.sleep(max(0, began + _ROUND_SECONDS - time.monotonic()))

    def _do_slow_jobs(self, recogniser: "Recogniser") -> None:
        """Recordings take turns, a window at a time."""
        steps: dict[int, Iterator[object]] = {}
        while True:
            while not steps or not self._slow_jobs.empty():
                job = self._slow_jobs.get()
                steps[job.id] = recogniser.in_steps(job.audio, job.words)
            id = next(iter(steps))
            work = steps.pop(id)
            if id not in self._wanted:
                continue
            try:
                if (result := next(work)) is None:
                    steps[id] = work
                else:
                    self._send(Type.DATA, id, pickle.dumps(result))
            except Exception as error:
                self._fail(id, error)

    def _fail(self, id: int, error: Exception) -> None:
        traceback.print_exc()
        self._send(Type.FAILED, id, f"{type(error).__name__}: {error}".encode(errors="replace"))

    def _send(self, type: Type, id: int, payload: bytes) -> None:
        self._wanted.discard(id)
        with self._sending, suppress(ConnectionError):
            self._server.sendall(header(type, id, size=len(payload)) + payload)


def _start(work: Callable[[], None]) -> None:
    Thread(target=_run_or_exit, args=[work], daemon=True).start()


def _run_or_exit(work: Callable[[], None]) -> None:
    try:
        work()
    except BaseException:
        traceback.print_exc()
    _exit(1)


def _exit(status: int) -> NoReturn:
    sys.stderr.flush()
    os._exit(status)  # whatever the other threads are doing


if __name__ == "__main__":
    # A service manager signals every process, and this one is needed until the server has drained.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    tune_allocator()
    _run_or_exit(partial(Worker(socket.socket(fileno=0)).run, *sys.argv[1:]))
