"""The endpoint plugin that vLLM loads when VLLM_PLUGINS names it."""

from argparse import Namespace
from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State

from vllm_voxtalker.engine.front.app import count_load, install_routes, served_names
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.server.admission import Admission
from vllm_voxtalker.server.context import Context
from vllm_voxtalker.server.failures import refuse_stock_route
from vllm_voxtalker.server.openai import batch_routes, socket_routes, speech_routes, voice_routes
from vllm_voxtalker.server.playground import routes as playground_routes
from vllm_voxtalker.speech.service import SpeechService
from vllm_voxtalker.speech.warm_up import warm_up

ROUTES = [
    route
    for module in (speech_routes, batch_routes, voice_routes, socket_routes, playground_routes)
    for route in module.router.routes
]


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
        if (folder := engine.settings.import_voices_from) is not None:
            service.voices.import_from(folder.expanduser())
        await service.encoders.start()
        await warm_up(service)
        admission = Admission(engine.settings, partial(count_load, self._app))
        state.voxtalker = Context(service, admission, served_names(args))
        install_routes(self._app, ROUTES, refuse_stock_route)
