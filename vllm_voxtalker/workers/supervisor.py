"""A worker process whose standard input is a socket, as the server's event loop sees it."""

import asyncio
import os
import socket
import subprocess
import sys
from typing import cast

from vllm_voxtalker.workers.wire import Type, header

_SOCKET_BYTES = 4 << 20  # the system may grant less


class ChildProcess(asyncio.Protocol):
    _transport: asyncio.Transport

    async def spawn(self, module: str, *args: str) -> None:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        env = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)
            # In its own session, it outlasts a Ctrl-C for as long as the server's streams do.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *args],
                stdin=theirs.fileno(),
                env=os.environ | env,
                start_new_session=True,
            )

    def close(self) -> None:
        self._transport.abort()

    async def exit_status(self) -> int:
        """Once it has been closed, or has ended."""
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

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
