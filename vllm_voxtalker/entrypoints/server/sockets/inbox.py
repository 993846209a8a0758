"""The receiving half of a socket: messages in, at a pace that spares other clients."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from fastapi import WebSocket
from pydantic import ValidationError
from starlette.types import Message

from vllm_voxtalker.entrypoints.server.bodies import check_json_size
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import schema_error
from vllm_voxtalker.errors import DisconnectedError, InvalidRequestError
from vllm_voxtalker.serving.admission import GATHER_SECONDS

_MOST_BYTES_AHEAD = 8 << 20
_BYTES_OF_A_MESSAGE = 256  # beside its text
# Obeying a message for longer than this was waiting, not work.
_LONGEST_WORK_SECONDS = 0.002

T = TypeVar("T")
# One client may take this share for good, which is hundreds of messages a second.
FREE_SHARE = 0.02
BURST_SECONDS = 0.01
# All who want more get this share between them.
FLOODS_SHARE = 0.2
_PASS_SECONDS = 0.001
_TRANSPORT_SECONDS = 20e-6  # about what a message has cost before it reaches us


class LoopShare:
    """Keeps a client that sends without pause to a small share of the event loop.

    Yielding is not enough: the loop's passes would stay long, and hold up new requests.
    """

    def __init__(self, throttle: asyncio.Lock) -> None:
        """All clients have the same `throttle`, and so wait one after another."""
        self._throttle = throttle
        self._owed = self._since_pass = 0.0
        self._counted_at = time.monotonic()

    async def spend(self, seconds: float) -> None:
        """Count one message's work. A client within its share is hardly ever held up."""
        seconds += _TRANSPORT_SECONDS
        self._owed = max(0, self._owed - FREE_SHARE * (time.monotonic() - self._counted_at))
        self._owed += seconds
        self._since_pass += seconds
        if self._owed > BURST_SECONDS:
            async with self._throttle:
                await asyncio.sleep(self._owed * (1 / FLOODS_SHARE - 1))
            self._owed = self._since_pass = 0
        elif self._since_pass > _PASS_SECONDS:
            self._since_pass = 0
            await asyncio.sleep(0)
        self._counted_at = time.monotonic()  # being held up earns nothing


class Inbox:
    def __init__(self, socket: WebSocket, context: Context) -> None:
        self._socket = socket
        self._collector = context.collector
        self._share = LoopShare(context.throttle)
        self._ahead: deque[Message] = deque()
        self._bytes_ahead = 0
        self._parsing_seconds = self._gathered_at = 0.0
        self.heard_at = time.monotonic()

    async def receive(self, validate: Callable[[str], T], depth: int = 1) -> T:
        """What has been done since the last call counts as that message's work."""
        obeying = min(time.monotonic() - self.heard_at, _LONGEST_WORK_SECONDS)
        await self._share.spend(self._parsing_seconds + obeying)
        if self._ahead:
            self._bytes_ahead -= _size(message := self._ahead.popleft())
        else:
            message = await self._take()
        began = time.monotonic()
        try:
            return self._parse(message.get("text"), validate, depth)
        finally:
            self.heard_at = time.monotonic()
            self._parsing_seconds = self.heard_at - began

    async def let_gather(self) -> None:
        """Waits for more messages, unless it has just done so."""
        if time.monotonic() > self._gathered_at + GATHER_SECONDS / 2:
            await asyncio.sleep(GATHER_SECONDS)
            self._gathered_at = self.heard_at = time.monotonic()

    async def read_ahead(self) -> None:
        """To run while nobody calls `receive`, as only reading shows that the client has left."""
        while self._bytes_ahead < _MOST_BYTES_AHEAD:
            self._ahead.append(await self._take())
            self._bytes_ahead += _size(self._ahead[-1])
            await self._share.spend(0)

    async def _take(self) -> Message:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise DisconnectedError
        return message

    def _parse(self, text: str | None, validate: Callable[[str], T], depth: int) -> T:
        if text is None:
            raise InvalidRequestError("Send JSON in text frames, not binary ones.")
        check_json_size(text)
        try:
            return validate(text)
        except ValidationError as error:
            self._collector.refused(len(text))
            raise schema_error(error.errors(include_input=False), depth) from None


def _size(message: Message) -> int:
    return _BYTES_OF_A_MESSAGE + len(message.get("text") or message.get("bytes") or "")
