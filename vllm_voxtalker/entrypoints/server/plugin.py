"""The endpoint plugin that vLLM loads when VLLM_PLUGINS names it."""

import asyncio
import logging
from argparse import Namespace
from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State
from starlette.types import ASGIApp

from vllm_voxtalker.engine.front.app import (
    allowed_origins,
    api_keys,
    install_middleware,
    install_routes,
    keep_names_for_operator,
    report_open_requests,
    served_names,
    workers_folder,
)
from vllm_voxtalker.engine.front.connections import guard_connections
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
from vllm_voxtalker.entrypoints.server.authentication import Authentication
from vllm_voxtalker.entrypoints.server.browsers import BrowserGuard
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.drain import drain
from vllm_voxtalker.entrypoints.server.failures import refuse_stock_route
from vllm_voxtalker.entrypoints.server.keys import Keys
from vllm_voxtalker.entrypoints.server.request_log import RequestLog, caller_of
from vllm_voxtalker.entrypoints.server.shedding import Shedding
from vllm_voxtalker.serving.accounts import Accounts
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.open_requests import OpenRequests
from vllm_voxtalker.serving.pipeline import Pipeline
from vllm_voxtalker.tenants.tenant import OPERATOR

logger = logging.getLogger("vllm.voxtalker")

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
        app, settings, workers = self._app, engine.settings, engine.api_workers
        numbers = SharedNumbers(engine.api_worker, workers, workers_folder(workers))
        accounts = Accounts(settings, numbers, served_names(args)[0])
        pipeline = Pipeline(engine, numbers, accounts)
        pipeline.voices.folder.check()
        self._install_guards(pipeline)
        await pipeline.start()
        open_requests = OpenRequests(settings, numbers, engine.engine_count)
        state.voxtalker = Context(pipeline, open_requests, served_names(args))
        guard_connections(app, settings.stall_seconds)
        install_routes(app, ROUTES, refuse_stock_route)
        report_open_requests(app, lambda: open_requests.total)
        supervise(app, partial(drain, app, open_requests), accounts.close)

    def _install_guards(self, pipeline: Pipeline) -> None:
        """The request log, the checks of keys and of browsers' origins, and shedding."""
        app, file, voices = self._app, pipeline.settings.tenants_file, pipeline.voices.folder.root
        keys = Keys(api_keys(app), file and file.expanduser(), voices.folder)

        def guards(inner: ASGIApp) -> ASGIApp:
            inner = Shedding(inner, pipeline.admission)
            guard = BrowserGuard(inner, allowed_origins(app), keys.are_needed)
            return Authentication(guard, keys) if keys.are_needed else guard

        install_middleware(app, RequestLog, guards)
        if not keys.has_tenants:
            return
        keep_names_for_operator(
            app,
            lambda scope: caller_of(scope).key_owner == OPERATOR,
            lambda scope, name: caller_of(scope).has_adapter(name),
        )
        if not keys.of(OPERATOR) and voices.list().voices:
            logger.warning(
                "The voices that were stored with no tenants belong to the tenant %r, which has no "
                "key. To use them, add it to the tenants_file, or give --api-key.",
                OPERATOR,
            )
        self._following = asyncio.create_task(keys.follow())
