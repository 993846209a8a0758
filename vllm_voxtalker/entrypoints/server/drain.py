"""How a server stops: new work is refused, open work finishes, and nothing waits for ever."""

import asyncio
import logging
import signal
from collections.abc import Awaitable

from fastapi import FastAPI, Request, Response

from vllm_voxtalker.engine.front.app import fail_health_checks
from vllm_voxtalker.engine.front.process import ApiProcess
from vllm_voxtalker.engine.shared.lifetime import EXIT_SECONDS
from vllm_voxtalker.entrypoints.server.failures import failure_response
from vllm_voxtalker.errors import StoppingError
from vllm_voxtalker.serving.open_requests import STOPPING, OpenRequests

logger = logging.getLogger("vllm.voxtalker")

# For an error to reach the clients that are reading.
_LAST_WORDS_SECONDS = 1


async def drain(app: FastAPI, open_requests: OpenRequests, process: ApiProcess) -> None:
    """Wait for a signal or the engine's death, and see the server out.

    It is cancelled when the server has ended, which as a rule is long before any deadline.
    """
    is_impatient = asyncio.Event()
    received: set[int] = set()

    def begin() -> None:
        open_requests.stopping.set()
        fail_health_checks(app, _refuse)

    def on_signal(number: int) -> None:
        if number == signal.SIGINT and number in received:
            is_impatient.set()
        if not received:
            begin()
        received.add(number)

    async def stop_when_idle() -> None:
        await open_requests.stopping.wait()
        await open_requests.idle.wait()
        await process.delivery()
        process.stop_listening()

    process.on_signal(on_signal)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(stop_when_idle())
        death = tasks.create_task(process.engine_death())
        await _first_of(asyncio.shield(death), open_requests.stopping.wait())
        if not death.done():
            logger.info(
                "Stopping: %d open requests have %d s to finish. A second Ctrl-C ends them now.",
                len(open_requests),
                process.drain_seconds,
            )
            timeout = asyncio.sleep(process.drain_seconds)
            await _first_of(asyncio.shield(death), is_impatient.wait(), timeout)
        process.exit_within(EXIT_SECONDS)
        if death.done():
            logger.error("An engine has died, so the server stops.")
            begin()
            await asyncio.sleep(_LAST_WORDS_SECONDS)
        if len(open_requests):
            logger.warning("Cutting off %d requests that are still open.", len(open_requests))
        open_requests.cut_off()
        await asyncio.sleep(_LAST_WORDS_SECONDS)
        process.stop_listening()
        await asyncio.sleep(0.2)  # the port closes, so that no connection comes after these
        process.drop_connections()


async def _refuse(request: Request) -> Response:
    return failure_response(StoppingError(STOPPING))


async def _first_of(*waits: Awaitable[object]) -> None:
    futures = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for future in futures:
            future.cancel()
