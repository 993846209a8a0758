"""An API worker's process: its signals, its HTTP server, the engines it needs, and its exit."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from threading import Timer
from typing import Any, NoReturn

import psutil
from fastapi import FastAPI
from vllm import envs

from vllm_voxtalker.engine.shared import lifetime

_WATCH_SECONDS = 0.25
_LISTENING = "0A"
# For an engine with nothing left to do. After that, vLLM kills it.
_ENGINE_EXIT_SECONDS = 3


class ApiProcess:
    """Takes over from vLLM's own handlers, which stop the engine first and the server after it.

    Attributes:
        has_failed: Whether the exit status will be 1.
    """

    def __init__(self, app: FastAPI) -> None:
        self._server, self._client = app.state.server, app.state.engine_client
        config = self._client.vllm_config
        self.drain_seconds = lifetime.drain_seconds(config)
        self.has_failed = False
        self.root = os.getpid()
        # vLLM tells a lone API worker of its engines' deaths. Of several, it tells only the parent.
        self._watched: list[psutil.Process] = []
        if config.parallel_config._api_process_count > 1:
            self.root = os.getppid()
            engines = lifetime.engines_of(self.root)
            self._watched = [psutil.Process(self.root), *engines]

    def on_signal(self, handler: Callable[[int], None]) -> None:
        for number in lifetime.STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, handler, number)

    async def engine_death(self) -> None:
        """Returns once an engine is gone, and the open requests have been told."""
        while not self._client.errored and all(map(_is_alive, self._watched)):
            await asyncio.sleep(_WATCH_SECONDS)
        self._client.output_handler.cancel()
        self.has_failed = True
        if envs.VLLM_KEEP_ALIVE_ON_ENGINE_DEATH:
            await asyncio.Event().wait()

    async def delivery(self) -> None:
        """Returns once the clients have all that was sent, and every WebSocket has closed.

        The kernel may hold a minute of a slow client's audio, which would go with a container.
        """
        config, connections = self._server.config, self._server.server_state.connections
        while has_unsent_bytes(config.port) or any(
            isinstance(connection, config.ws_protocol_class) for connection in connections
        ):
            await asyncio.sleep(_WATCH_SECONDS)

    def stop_listening(self) -> None:
        """The server then ends, once its connections have closed."""
        self._server.should_exit = True

    def drop_connections(self) -> None:
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    def exit_within(self, seconds: float) -> None:
        """Whatever holds it up, such as a thread that waits on a dead disk."""
        timer = Timer(seconds, self._exit)
        timer.daemon = True
        timer.start()

    def stop_engines(self) -> None:
        self._client.shutdown(timeout=_ENGINE_EXIT_SECONDS)
        if self.has_failed:
            self._exit()  # vLLM would exit with 0

    def _exit(self) -> NoReturn:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(int(self.has_failed))


def supervise(
    app: FastAPI,
    watch: Callable[[ApiProcess], Coroutine[Any, Any, None]],
    finish: Callable[[], None],
) -> None:
    """Run `watch` for as long as `app` is served on a port, and then `finish`."""
    vllms_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[Any]:
        process = ApiProcess(app)
        async with vllms_lifespan(app) as state:
            with lifetime.keep_engines(process.root):
                watcher = asyncio.create_task(watch(process))
                yield state
                watcher.cancel()
        process.exit_within(lifetime.EXIT_SECONDS - 2)
        finish()
        process.stop_engines()

    app.router.lifespan_context = lifespan


def has_unsent_bytes(port: int) -> bool:
    """On any TCP connection from this port, be it closed already."""
    for table in Path("/proc/self/net").glob("tcp*"):
        for row in table.read_text().splitlines()[1:]:
            _, local, _, state, queues, *_ = row.split()
            unsent = int(queues.partition(":")[0], 16)  # a FIN counts as one
            if local.endswith(f":{port:04X}") and state != _LISTENING and unsent > 1:
                return True
    return False


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
