"""Starts a worker process, speaks to it over a socket, and replaces it when it dies.

A worker's standard input is a socket, and it ends when the last of its connections closes. So none
outlives its server, however that ends.
"""

import asyncio
import errno
import hashlib
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar, cast

from vllm_voxtalker.workers.wire import Message, MessageReader, Type, header, is_own_user

logger = logging.getLogger("vllm.voxtalker")

RETRY_SECONDS = 1
_SOCKET_BYTES = 4 << 20  # the system may grant less


def shared_name(purpose: str) -> str:
    """The same in all API workers of one server, as they inherit a random key from their parent."""
    key = multiprocessing.current_process().authkey
    return f"voxtalker-{purpose}-{hashlib.sha256(key + purpose.encode()).hexdigest()[:32]}"


class WorkerProcess(asyncio.Protocol):
    """One process, as an event loop sees it. It takes work at once, and does it when it is ready.

    Attributes:
        greeting: Its first message, READY or FAILED. If it dies before that, a FAILED is made up.
        ended: Set when it has died or been closed.
        child: None if another API worker started it.
    """

    _transport: asyncio.Transport

    def __init__(self, module: str, *args: str, shared_as: str | None = None) -> None:
        """Those who give the same `shared_as` get one process, which the first of them starts."""
        self._command = [sys.executable, "-P", "-m", module, *args]
        self._shared_as = shared_as
        self._reader = MessageReader()
        self.greeting: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.Event()
        self.child: subprocess.Popen[bytes] | None = None

    def receive(self, message: Message) -> None:
        """Each message after the greeting."""
        raise NotImplementedError

    def fail_open_work(self) -> None:
        raise NotImplementedError

    @property
    def is_ready(self) -> bool:
        return self.greeting.done() and self.problem is None and not self.ended.is_set()

    @property
    def problem(self) -> str | None:
        """Why it will never be ready. Ask once it has greeted."""
        greeting = self.greeting.result()
        return None if greeting.type == Type.READY else greeting.payload.decode()

    async def start(self) -> None:
        ours = self._spawn() if self._shared_as is None else await self._join(self._shared_as)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)

    def kill(self) -> None:
        if self.child is not None:
            self.child.kill()
        elif self.is_ready:
            with suppress(ProcessLookupError):
                os.kill(self.greeting.result().stream, signal.SIGKILL)

    async def end(self) -> int | None:
        """Returns its exit status, if it is this process's child."""
        self._transport.abort()
        if self.child is None:
            return None
        self.child.kill()
        while (status := self.child.poll()) is None:
            await asyncio.sleep(0.01)
        return status

    def send(
        self, type: Type, stream: int, payload: bytes | memoryview = b"", number: float = 0
    ) -> None:
        if not self._transport.is_closing():
            head = header(type, stream, number, len(payload))
            # Python 3.12's loop would spin on an empty buffer until the next write.
            self._transport.writelines((head, payload) if payload else (head,))

    def disconnect(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._reader.feed(data):
            if self.greeting.done():
                self.receive(message)
            else:
                self.greeting.set_result(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set()
        if not self.greeting.done():
            self.greeting.set_result(Message(Type.FAILED, 0, 0, b"its process died"))
        self.fail_open_work()

    def _spawn(self, *descriptors: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        env = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            # In its own session, it outlasts a Ctrl-C for as long as the server's streams do.
            self.child = subprocess.Popen(
                [*self._command, *map(str, descriptors)],
                stdin=theirs.fileno(),
                pass_fds=descriptors,
                env=os.environ | env,
                start_new_session=True,
            )
        return ours

    async def _join(self, name: str) -> socket.socket:
        """Linux gives an abstract address to one socket at a time, and frees it with its holder."""
        while True:
            with socket.socket(socket.AF_UNIX) as sock:
                try:
                    sock.bind(f"\0{name}")
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise
                else:
                    sock.listen(socket.SOMAXCONN)
                    return self._spawn(sock.fileno())
                sock.setblocking(False)
                if sock.connect_ex(f"\0{name}") == 0:
                    if not is_own_user(sock):
                        raise PermissionError(f"Another user holds the socket {name}.")
                    return sock.dup()
            await asyncio.sleep(0.01)  # its holder is about to listen, or has just died


Process = TypeVar("Process", bound=WorkerProcess)


class Supervisor(Generic[Process]):
    """Keeps one process running, until the event loop ends or `close` is called."""

    process: Process

    def __init__(self, name: str, make: Callable[[], Process]) -> None:
        self._name, self._make = name, make
        self._keeper: asyncio.Task[None] | None = None

    async def start(self) -> str | None:
        """Returns None once the first process is ready, or else why it never will be."""
        self.process = self._make()
        await self.process.start()
        await asyncio.wait([self.process.greeting])
        if self.process.problem is None:
            self._keeper = asyncio.create_task(self._keep())
        else:
            await self.process.end()
        return self.process.problem

    async def close(self) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
        await self.process.end()

    async def _keep(self) -> None:
        try:
            while True:
                await self.process.ended.wait()
                if (status := await self.process.end()) is not None:
                    logger.error("%s ended with status %d, and is replaced.", self._name, status)
                if (problem := self.process.problem) is not None:
                    logger.error("%s did not start: %s", self._name, problem)
                    await asyncio.sleep(RETRY_SECONDS)
                self.process = await self._start_another()
                await asyncio.wait([self.process.greeting])
        finally:
            self.process.disconnect()

    async def _start_another(self) -> Process:
        while True:
            try:
                await (process := self._make()).start()
                return process
            except OSError as error:
                logger.error("%s could not be started: %s", self._name, error)
                await asyncio.sleep(RETRY_SECONDS)
