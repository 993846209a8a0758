"""The endpoint plugin that vLLM loads when VLLM_PLUGINS names it."""

from argparse import Namespace
from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State

from vllm_voxtalker.engine.front.app import count_load, install_routes, served_names
from vllm_voxtalker.engine.front.connections import guard_connections
from vllm_voxtalker.engine.front.middleware import workers_folder
from vllm_voxtalker.engine.front.process import supervise
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.entrypoints.cartesia import socket_routes as cartesia_socket
from vllm_voxtalker.entrypoints.cartesia import speech_routes as cartesia_speech
from vllm_voxtalker.entrypoints.cartesia import voice_routes as cartesia_voices
from vllm_voxtalker.entrypoints.openai import (
    batch_routes,
    socket_routes,
    speech_routes,
    voice_routes,
)
from vllm_voxtalker.entrypoints.playground import routes as playground_routes
from vllm_voxtalker.entrypoints.server.admission import Admission
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.drain import drain
from vllm_voxtalker.entrypoints.server.failures import refuse_stock_route
from vllm_voxtalker.entrypoints.server.tenants.install import install_tenants
from vllm_voxtalker.entrypoints.server.tenants.open_requests import OpenRequests
from vllm_voxtalker.serving.service import SpeechService
from vllm_voxtalker.serving.warm_up import warm_up

_MODULES = (
    *(speech_routes, batch_routes, voice_routes, socket_routes),
    *(cartesia_socket, cartesia_speech, cartesia_voices, playground_routes),
)
ROUTES = [route for module in _MODULES for route in module.router.routes]


class SpeechEndpoints:
    name = "voxtalker"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        """The model is not known yet, and another model's server must stay as it is."""
        self._app = app

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        """Runs before the server takes its first connection."""
        engine = SpeechEngine.around(engine_client)
        if engine is None:
            return
        engine.offer_adapters(state)
        service = SpeechService(engine)
        service.voices.folder.check()
        workers = engine.api_workers
        open_requests = OpenRequests(engine.api_worker, workers, workers_folder(workers))
        self._following = install_tenants(self._app, service, open_requests)
        if (folder := engine.settings.import_voices_from) is not None:
            service.voices.import_from(folder.expanduser())
        await service.encoders.start()
        if service.listener is not None:
            await service.listener.start()
        await warm_up(service)
        admission = Admission(engine.settings, partial(count_load, self._app))
        state.voxtalker = Context(service, admission, open_requests, served_names(args))
        guard_connections(self._app, engine.settings.stall_seconds)
        install_routes(self._app, ROUTES, refuse_stock_route)
        supervise(self._app, partial(drain, self._app, admission))
