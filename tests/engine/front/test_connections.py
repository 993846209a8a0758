"""A real uvicorn, set up as vLLM does it, around routes that need no engine."""

import asyncio
import random
import socket
import time
from contextlib import asynccontextmanager, suppress

import pytest
import uvicorn
import uvloop
from fastapi import FastAPI, Response, WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from vllm_voxtalker.engine.front import connections
from vllm_voxtalker.engine.front.connections import guard_connections


@pytest.fixture(autouse=True)
def stock_uvicorn(monkeypatch):
    monkeypatch.setitem(uvicorn.config.WS_PROTOCOLS, "auto", uvicorn.config.WS_PROTOCOLS["auto"])


@asynccontextmanager
async def serving(app, stall_seconds=3600, **options):
    guard_connections(app, stall_seconds)
    config = uvicorn.Config(app, log_config=None, lifespan="off", **options)
    app.state.server = server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with asyncio.timeout(60):
                yield listener.getsockname()[1], server.server_state.connections
        finally:
            server.should_exit = server.force_exit = True
            await running


def frames(texts):
    return b"".join(Frame(Opcode.TEXT, text.encode()).serialize(mask=True) for text in texts)


def test_a_flood_arrives_whole_and_in_order_a_little_at_a_time():
    rng, app, received, queued = random.Random(0), FastAPI(), [], []
    texts = [str(index) * (50_000 if rng.random() < 1e-4 else 1) for index in range(40_000)]

    async def run():
        async with serving(app) as (port, open_), connect(f"ws://127.0.0.1:{port}/") as client:
            assert not client.protocol.extensions
            app.state.queue = next(iter(open_)).queue
            client.transport.write(frames(texts))
            await client.wait_closed()

    @app.websocket("/")
    async def read(socket: WebSocket):
        await socket.accept()
        for _ in texts:
            received.append(await socket.receive_text())
            queued.append(app.state.queue.qsize())
        await socket.close()

    uvloop.run(run())
    assert received == texts
    assert max(queued) < 4000


def test_a_pong_behind_unread_messages_is_waited_for(monkeypatch):
    monkeypatch.setattr(connections, "_PASS_SECONDS", 1)
    app = FastAPI()

    @app.websocket("/")
    async def dawdle(socket: WebSocket):
        await socket.accept()
        await asyncio.sleep(1)
        await socket.send_text(await socket.receive_text())

    async def run():
        async with (
            serving(app, ws_ping_interval=0.4, ws_ping_timeout=0.1) as (port, _),
            connect(f"ws://127.0.0.1:{port}/") as client,
        ):
            await client.send("still here")
            return await client.recv()

    assert uvloop.run(run()) == "still here"


@pytest.mark.parametrize(
    "limits", [{"ws_max_size": 10}, {"ws_ping_interval": 0.1, "ws_ping_timeout": 0.1}]
)
def test_a_socket_that_uvicorn_closes_is_a_disconnect_to_a_route_that_waits_to_send(limits):
    app, errors = FastAPI(), asyncio.Queue()

    @app.websocket("/")
    async def speak(socket: WebSocket):
        await socket.accept()
        try:
            while True:
                await socket.send_bytes(bytes(1 << 20))
        except Exception as error:
            errors.put_nowait(error)

    async def run():
        async with (
            serving(app, **limits) as (port, open_),
            connect(f"ws://127.0.0.1:{port}/") as client,
        ):
            (connection,) = open_
            client.transport.pause_reading()
            await client.send("more than ten bytes")
            while not connection.close_sent:
                await asyncio.sleep(0.01)
            client.transport.resume_reading()
            with suppress(ConnectionClosed):
                async for _ in client:
                    pass
            return await errors.get()

    assert isinstance(uvloop.run(run()), WebSocketDisconnect)


def test_only_connections_that_wait_for_their_client_are_dropped():
    app = FastAPI()
    app.get("/large")(lambda: Response(bytes(32 << 20)))
    app.get("/small")(lambda: "ok")

    @app.get("/slow")
    async def slow():
        await asyncio.Event().wait()

    stuck = [b"", b"GET /small HTTP/1.1\r\nho", b"GET /large HTTP/1.1\r\nconnection: close\r\n\r\n"]
    sound = [b"GET /slow HTTP/1.1\r\n\r\n", b"GET /small HTTP/1.1\r\n\r\n"]

    async def run():
        async with serving(app, 0.3, timeout_keep_alive=3600) as (port, open_):
            clients = {
                sent: socket.create_connection(("127.0.0.1", port)) for sent in stuck + sound
            }
            for sent, client in clients.items():
                client.sendall(sent)
            await asyncio.sleep(0.6)
            while len(open_) > len(sound):
                await asyncio.sleep(0.05)
            assert {each.client for each in open_} == {clients[s].getsockname() for s in sound}
            for client in clients.values():
                client.close()

    uvloop.run(run())


def test_a_busy_loop_accepts_a_crowd_in_a_few_passes():
    app, passes = FastAPI(), 0
    app.get("/")(lambda: "here")

    async def run():
        nonlocal passes
        async with serving(app) as (port, open_):
            crowd = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
            while len(open_) < len(crowd):
                time.sleep(0.02)
                await asyncio.sleep(0)
                passes += 1
            sockets = [each.transport.get_extra_info("socket") for each in open_]
            assert all(each.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for each in sockets)
            for client in crowd:
                reader, writer = await asyncio.open_connection(sock=client)
                writer.write(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n")
                await reader.readuntil(b'"here"')
                writer.close()

    uvloop.run(run())
    assert passes < 50
