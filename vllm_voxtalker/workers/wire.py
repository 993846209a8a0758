"""The messages between an API worker and a worker process, and how such a process begins."""

import os
import signal
import socket
import struct
from enum import IntEnum
from typing import NamedTuple

from vllm_voxtalker.allocator import tune_allocator

# A message's type, its stream, a number, and the size of its payload.
_HEADER = struct.Struct("<BQdI")


class Type(IntEnum):
    # To the process. It answers WRITE and CLOSE, and a stream has one of those open at a time.
    OPEN = 0  # the payload is an `Output` as JSON, and the number is 1 for a whole file
    WRITE = 1  # float32 samples
    CLOSE = 2
    DROP = 3
    PAUSE = 8  # a WRITE whose samples keep their length at any speed
    PING = 9  # of no stream; it is sent straight back
    # From it. The number is seconds of work.
    READY = 4  # for one second of the costliest format; the stream is the process's id
    DATA = 5  # the encoder's bytes, which may be none
    END = 6  # its last bytes, and then the stream's `LENGTH`
    FAILED = 7  # the reason


LENGTH = struct.Struct("<Q")


class Message(NamedTuple):
    type: int
    stream: int
    number: float
    payload: bytes


def header(type: Type, stream: int, number: float = 0, size: int = 0) -> bytes:
    return _HEADER.pack(type, stream, number, size)


class MessageReader:
    """Finds the messages in bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes | memoryview) -> list[Message]:
        self._held += data
        messages, start = [], 0
        with memoryview(self._held) as held:
            while (body := start + _HEADER.size) <= len(held):
                type, stream, number, size = _HEADER.unpack_from(held, start)
                if body + size > len(held):
                    break
                start = body + size
                messages.append(Message(type, stream, number, bytes(held[body:start])))
        del self._held[:start]
        return messages


def become_a_worker() -> socket.socket:
    """Returns the connection to the process that started this one."""
    # A service manager signals every process, and this one is needed until the server has drained.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    tune_allocator()
    return socket.socket(fileno=0)


def is_own_user(peer: socket.socket) -> bool:
    """An abstract socket has no permissions, and the listener's messages are pickles."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(
        peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    )
    return user == os.geteuid()
