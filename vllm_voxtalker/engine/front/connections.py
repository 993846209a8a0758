"""What clients could do to uvicorn, below our routes. vLLM has no flags for it."""

import asyncio
import logging
import os
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn.config
from fastapi import FastAPI
from starlette.datastructures import State
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

_SLICE_BYTES = 2048
_PASS_SECONDS = 0.001
_LOOKS_IN_A_STALL = 10
_ACCEPT_SECONDS = 0.05
_ACCEPTS_IN_A_PASS = 8  # more would hold up the audio of open streams


class PacedSocket(WebSocketsSansIOProtocol):
    """One read can hold tens of thousands of frames, and uvicorn would parse them all at once."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Deflating a sentence's audio holds the loop for tens of milliseconds, and saves little.
        self.conn.available_extensions = []
        self.conn.debug = False  # it would log the handshake's key or token, and every text
        self._unparsed = bytearray()

    def data_received(self, data: bytes) -> None:
        if self._unparsed or len(data) > _SLICE_BYTES:
            self._unparsed += data
            self._parse_some()
        else:
            # uvicorn would pause and resume reading around each message, at two system calls.
            was_paused, self.read_paused = self.read_paused, True
            super().data_received(data)
            self.read_paused = was_paused or self.queue.qsize() > 1
            if self.read_paused:
                self.transport.pause_reading()

    async def receive(self) -> Any:
        message = await super().receive()
        if self._unparsed and not self.read_paused:  # the application has taken all there was
            self._parse_some()
        return message

    def handle_parser_exception(self) -> None:
        """Closing with bytes unread would reset the connection, and lose the closing code."""
        if self.close_timer is None:
            self.queue.put_nowait({"type": "websocket.disconnect", "code": 1006})
            self.transport.write(b"".join(self.conn.data_to_send()))
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.close_sent = self.disconnected = True
            self.close_timer = self.loop.call_later(self.close_timeout, self.transport.close)

    def keepalive_timeout(self) -> None:
        if self._unparsed or self.read_paused:  # the pong may be behind what we have yet to read
            self.pong_timer = self.loop.call_later(self.ping_timeout or 0, self.keepalive_timeout)
        else:
            super().keepalive_timeout()
            self.disconnected = True  # or uvicorn would raise for more audio as for a bug of ours

    def _parse_some(self) -> None:
        until = time.monotonic() + _PASS_SECONDS
        while self._unparsed and time.monotonic() < until and not self.transport.is_closing():
            super().data_received(bytes(self._unparsed[:_SLICE_BYTES]))
            del self._unparsed[:_SLICE_BYTES]
        if self.transport.is_closing():
            self._unparsed.clear()
        elif self._unparsed:
            self.transport.pause_reading()
            if not self.read_paused:
                self.loop.call_soon(self._parse_some)
        elif not self.read_paused:
            self.transport.resume_reading()


def guard_connections(app: FastAPI, stall_seconds: float) -> None:
    """Call it before vLLM configures uvicorn."""
    uvicorn.config.WS_PROTOCOLS["auto"] = f"{__name__}:{PacedSocket.__name__}"
    # At the level `trace` it logs each request's scope, whose query may hold a key or a token.
    logging.getLogger("uvicorn.asgi").addFilter(lambda record: "scope=" not in record.msg)
    app.state.voxtalker_sweeper = asyncio.create_task(_drop_stuck(app.state, stall_seconds))
    app.state.voxtalker_acceptor = asyncio.create_task(_accept_backlog(app.state))


async def _accept_backlog(state: State) -> None:
    """uvloop accepts one connection in each pass. On a busy loop the others, health checks among
    them, would wait in the kernel for many seconds, where no deadline sees them."""
    loop, opening = asyncio.get_running_loop(), set[asyncio.Task[Any]]()

    async def serve(connection: socket.socket) -> None:
        config, shared = server.config, server.server_state
        protocol = partial(config.http_protocol_class, config, shared, server.lifespan.state)
        with suppress(OSError):  # its client has left, or failed the TLS handshake
            await loop.connect_accepted_socket(protocol, connection, ssl=config.ssl)

    has_more = False
    while True:
        await asyncio.sleep(0 if has_more else _ACCEPT_SECONDS)
        has_more = False
        server: Any = getattr(state, "server", None)
        for port in (port for each in getattr(server, "servers", ()) for port in each.sockets):
            with suppress(OSError), socket.socket(fileno=os.dup(port.fileno())) as listening:
                for _ in range(_ACCEPTS_IN_A_PASS):  # until it would block
                    opening.add(task := loop.create_task(serve(listening.accept()[0])))
                    task.add_done_callback(opening.discard)
                has_more = True


async def _drop_stuck(state: State, stall_seconds: float) -> None:
    """uvicorn has no deadline for a request's head, or for the last bytes before a close."""
    since: dict[tuple[Any, ...], float] = {}
    while True:
        await asyncio.sleep(stall_seconds / _LOOKS_IN_A_STALL)
        server, now = getattr(state, "server", None), time.monotonic()
        connections = server.server_state.connections if server else ()
        # A new request, or any bytes taken, make a new key.
        stuck = [
            (each, getattr(each, "cycle", None), each.transport.get_write_buffer_size())
            for each in connections
            if _waits_for_its_client(each)
        ]
        since = {key: since.get(key, now) for key in stuck}
        for (connection, *_), began in since.items():
            if now - began >= stall_seconds:
                connection.transport.abort()


def _waits_for_its_client(connection: Any) -> bool:
    """With no route, and no timer of uvicorn's, to end the wait."""
    if connection.transport.is_closing():
        return True
    if isinstance(connection, WebSocketsSansIOProtocol):
        return False
    has_request = connection.cycle is not None and not connection.cycle.response_complete
    return not has_request and connection.timeout_keep_alive_task is None
