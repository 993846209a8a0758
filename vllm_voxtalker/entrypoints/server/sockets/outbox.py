"""The sending half of a socket, which any number of tasks may use."""

import asyncio
import time
from contextlib import suppress
from enum import IntEnum
from typing import Any

import orjson
from fastapi import WebSocket, WebSocketDisconnect
from starlette.websockets import WebSocketState

from vllm_voxtalker.errors import DisconnectedError


class Closing(IntEnum):
    DONE = 1000
    REFUSED = 1008
    STOPPING = 1012
    FULL = 1013


class Outbox:
    """A send waits for as long as the client doesn't read. A timer for each would cost more than
    the send, so the session looks at `stalled_seconds` instead.

    Attributes:
        moved_at: When it last sent anything, or began to wait.
    """

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._waiting = 0
        self.moved_at = 0.0

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - self.moved_at if self._waiting else 0

    async def send_json(self, message: dict[str, Any]) -> None:
        await self.send({"type": "websocket.send", "text": orjson.dumps(message).decode()})

    async def close(self, code: Closing) -> None:
        await self.send({"type": "websocket.close", "code": code.value})

    async def close_with(
        self, messages: list[dict[str, Any]], code: Closing, seconds: float
    ) -> None:
        """Last words, which have their own deadline."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for message in messages:
                    await self.send_json(message)
                await self.close(code)

    async def send(self, message: dict[str, Any]) -> None:
        if self._socket.application_state is not WebSocketState.CONNECTED:
            raise DisconnectedError
        if not self._waiting:
            self.moved_at = time.monotonic()
        self._waiting += 1
        try:
            await self._socket.send(message)
        except WebSocketDisconnect:
            raise DisconnectedError from None
        finally:
            self._waiting -= 1
        self.moved_at = time.monotonic()
