"""The listener's process. It serves every API worker, and ends when the last of them has gone.

A thread for each worker reads, one hears pieces in batches, and one does the slow work: transcripts
and whatever is longer than a window. So a long recording never holds up a piece.
"""

import gc
import os
import pickle
import socket
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.wire import MessageReader, Type, become_a_worker, header, is_own_user

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

# A GPU turns from the engine to each batch, so batches start at least this far apart.
_ROUND_SECONDS = 0.08
_GPU_BATCH = 32
_PING_SECONDS = 0.5


class ApiWorker:
    """A connection, and the ids of the jobs whose answers it still wants."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._sending = connection, Lock()
        self.wanted: set[int] = set()
        self.next_ping = 0.0

    def send(self, type: Type, id: int, payload: bytes = b"") -> None:
        with self._sending, suppress(OSError):
            self.connection.sendall(header(type, id, size=len(payload)) + payload)


class ListeningJob(NamedTuple):
    sender: ApiWorker
    id: int
    audio: Audio
    words: list[str] | None  # None for a transcript

    @property
    def is_wanted(self) -> bool:
        return self.id in self.sender.wanted


class ListenerLoop:
    def __init__(self, parent: socket.socket) -> None:
        self._workers = [ApiWorker(parent)]
        self._jobs: SimpleQueue[ListeningJob] = SimpleQueue()
        self._slow_jobs: SimpleQueue[ListeningJob] = SimpleQueue()

    def run(self, name: str, device: str, shared_socket: str | None = None) -> None:
        """The other API workers wait in the backlog of `shared_socket` while the model loads."""
        (parent,) = self._workers
        _start(partial(self._read, parent))
        try:
            import torch

            from vllm_voxtalker.workers.listener.recogniser import Recogniser

            # On a CPU, the engine needs the other cores.
            torch.set_num_threads(max(1, torch.get_num_threads() // 4) if device == "cpu" else 1)
            recogniser = Recogniser(name, device)
        except Exception as error:
            parent.send(Type.FAILED, 0, _explain(error))
            _exit(1)
        gc.freeze()
        parent.send(Type.READY, os.getpid())
        if shared_socket is not None:
            _start(partial(self._accept, socket.socket(fileno=int(shared_socket))))
        _start(partial(self._do_slow_jobs, recogniser))
        while True:
            self._hear_a_batch(recogniser, 1 if device == "cpu" else _GPU_BATCH)

    def _accept(self, shared: socket.socket) -> None:
        while True:
            connection, _ = shared.accept()
            if not is_own_user(connection):
                connection.close()
                continue
            self._workers.append(worker := ApiWorker(connection))
            worker.send(Type.READY, os.getpid())
            _start(partial(self._read, worker))

    def _read(self, worker: ApiWorker) -> None:
        reader, buffer = MessageReader(), memoryview(bytearray(4 << 20))
        with suppress(ConnectionError):
            while size := worker.connection.recv_into(buffer):
                for type, id, _, payload in reader.feed(buffer[:size]):
                    if type == Type.DROP:
                        worker.wanted.discard(id)
                    else:
                        worker.wanted.add(id)
                        self._jobs.put(ListeningJob(worker, id, *pickle.loads(payload)))
        worker.wanted.clear()
        self._workers.remove(worker)
        if not self._workers:
            _exit(0)

    def _hear_a_batch(self, recogniser: "Recogniser", most: int) -> None:
        jobs = [self._jobs.get()]
        began = time.monotonic()
        while len(jobs) < most and not self._jobs.empty():
            jobs.append(self._jobs.get())
        batch, pieces = [], []
        for job in jobs:
            if not job.is_wanted:
                continue
            try:
                piece = None if job.words is None else recogniser.prepare(job.audio, job.words)
            except Exception as error:
                self._answer(job, Type.FAILED, _explain(error))
                continue
            if piece is None:
                self._slow_jobs.put(job)
            else:
                batch.append(job)
                pieces.append(piece)
        # An error here is the device's, and ends the process.
        for job, hearing in zip(batch, recogniser.hear_batch(pieces), strict=True):
            self._answer(job, Type.DATA, pickle.dumps(hearing))
        time.sleep(max(0, began + _ROUND_SECONDS - time.monotonic()))

    def _do_slow_jobs(self, recogniser: "Recogniser") -> None:
        """Recordings take turns, a window at a time."""
        turns: deque[tuple[ListeningJob, Iterator[object]]] = deque()
        while True:
            while not turns or not self._slow_jobs.empty():
                job = self._slow_jobs.get()
                turns.append((job, recogniser.in_steps(job.audio, job.words)))
            job, steps = turns.popleft()
            if not job.is_wanted:
                continue
            try:
                if (result := next(steps)) is None:
                    turns.append((job, steps))
                else:
                    self._answer(job, Type.DATA, pickle.dumps(result))
            except Exception as error:
                self._answer(job, Type.FAILED, _explain(error))

    def _answer(self, job: ListeningJob, type: Type, payload: bytes) -> None:
        job.sender.wanted.discard(job.id)
        job.sender.send(type, job.id, payload)
        # A worker that waits behind others' jobs would take this process for hung, and kill it.
        for worker in tuple(self._workers):
            if worker.wanted and worker is not job.sender and time.monotonic() > worker.next_ping:
                worker.next_ping = time.monotonic() + _PING_SECONDS
                worker.send(Type.PING, 0)


def _explain(error: Exception) -> bytes:
    traceback.print_exc()
    return f"{type(error).__name__}: {error}".encode(errors="replace")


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
    _run_or_exit(partial(ListenerLoop(become_a_worker()).run, *sys.argv[1:]))
