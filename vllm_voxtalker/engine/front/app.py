"""vLLM's web application, as a server of speech changes and reads it."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector
from starlette._utils import get_route_path
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, request_response
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.entrypoints.serve.middleware.authenticate import GUARDED_PREFIX, AuthenticationMiddleware
from vllm.entrypoints.serve.middleware.x_request_id import XRequestIdMiddleware
from vllm.v1.metrics.prometheus import get_prometheus_registry

HEALTH = ("/health", "/health_generate", "/ping")
# The others would throw speech away, or work for a client with no key: --api-key guards only the
# paths under /v1 and /inference.
ALLOWED = {
    *HEALTH,
    *("/load", "/metrics", "/version", "/v1/models"),
    *("/docs", "/docs/oauth2-redirect", "/openapi.json", "/redoc", "/kv_event_sources"),
    # These exist only if a flag or a variable asks for them.
    *("/static", "/tokenizer_info", "/start_profile", "/stop_profile"),
    *("/v1/load_lora_adapter", "/v1/unload_lora_adapter"),
    *("/v1/fault_tolerance/apply", "/v1/fault_tolerance/status"),
    *("/reset_prefix_cache", "/reset_mm_cache", "/reset_encoder_cache", "/server_info"),
    *("/sleep", "/wake_up", "/is_sleeping", "/release_kv_cache_memory"),
    *("/pause", "/resume", "/is_paused", "/abort_requests", "/collective_rpc"),
}

Layer = Callable[[ASGIApp], ASGIApp]

# Those of vLLM's routes that need a key, stay on, and change the server for everyone.
OPERATOR_PATHS = ("/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/")
CARTESIA = "/cartesia"
_GUARDED = (*GUARDED_PREFIX, CARTESIA)
_SPEECH = ("/v1/audio/speech/", f"{CARTESIA}/tts/")


def install_routes(app: FastAPI, ours: Sequence[BaseRoute], refuse: Callable[..., Any]) -> None:
    """Add `ours`. `refuse` answers for any route that is neither allowed nor another plugin's."""
    # A plugin may mount an application, or add a function, from any package.
    has_neighbours = any(
        _package_of(plugin) != "vllm_voxtalker" for plugin in app.state.endpoint_plugins
    )

    def vet(route: Any) -> BaseRoute:
        if route.path in ALLOWED:
            return route
        if has_neighbours and _package_of(getattr(route, "endpoint", route.app)) != "vllm":
            return route
        return Route(route.path, refuse, methods=["GET", "POST", "DELETE"], include_in_schema=False)

    # Ours go first: the router and the metrics each try the routes in turn, on every request.
    app.router.routes[:] = [*ours, *map(vet, app.router.routes)]
    app.openapi_schema = None


def keep_names_for_operator(
    app: FastAPI, is_operator: Callable[[Scope], bool], has_adapter: Callable[[Scope, str], bool]
) -> None:
    """vLLM's own routes would tell anyone of every tenant and LoRA, and where the weights lie."""
    public = _PublicSeries(get_prometheus_registry())

    def public_metrics(request: Request) -> Response:
        return Response(generate_latest(public), media_type=CONTENT_TYPE_LATEST)

    async def own_models(request: Request) -> Response:
        handler = request.app.state.openai_serving_models
        models = (await handler.show_available_models()).model_dump()
        models["data"] = [
            card | {"root": card["id"]}
            for card in models["data"]
            if handler.is_base_model(card["id"]) or has_adapter(request.scope, card["id"])
        ]
        return JSONResponse(models)

    _replace(app, "/metrics", public_metrics, unless=is_operator)
    _replace(app, "/v1/models", own_models, unless=is_operator)


def report_open_requests(app: FastAPI, count: Callable[[], int]) -> None:
    """In GET /load, where vLLM would count only its own routes, and only this worker's."""

    async def load(request: Request) -> Response:
        return JSONResponse({"server_load": count()})

    _replace(app, "/load", load, unless=lambda _: not app.state.enable_server_load_tracking)


def _replace(app: FastAPI, path: str, endpoint: Any, unless: Callable[[Scope], bool]) -> None:
    ours = request_response(endpoint)

    async def choose(vllms: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        await (vllms if unless(scope) else ours)(scope, receive, send)

    routes: list[Any] = app.router.routes
    for route in routes:
        if route.path == path:
            route.app = partial(choose, route.app)


class _PublicSeries(Collector):
    def __init__(self, registry: Collector) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            labels = {label for sample in family.samples for label in sample.labels}
            if not any(label == "tenant" or "lora" in label for label in labels):
                yield family


def fail_health_checks(app: FastAPI, refuse: Callable[..., Any]) -> None:
    """From now on `refuse` answers them, as proxies differ in which one they ask."""
    app.router.routes[:0] = [Route(path, refuse, methods=["GET", "POST"]) for path in HEALTH]


def served_names(args: Namespace) -> list[str]:
    return args.served_model_name or [args.model]


def _package_of(thing: object) -> str:
    return thing.__module__.partition(".")[0]


def needs_key(scope: Scope) -> bool:
    """By vLLM's rule, and for Cartesia's routes. A browser sends no key with OPTIONS."""
    return (
        scope["type"] != "lifespan"
        and scope.get("method") != "OPTIONS"
        and get_route_path(scope).startswith(_GUARDED)
    )


def is_for_operators(scope: Scope) -> bool:
    return get_route_path(scope).startswith(OPERATOR_PATHS)


def is_speech(scope: Scope) -> bool:
    return f"{get_route_path(scope)}/".startswith(_SPEECH)


def api_keys(app: FastAPI) -> list[str]:
    """What vLLM took from --api-key or VLLM_API_KEY."""
    layers: list[Any] = [one for one in app.user_middleware if one.cls is AuthenticationMiddleware]
    return [key for layer in layers for key in layer.kwargs["tokens"]]


def allowed_origins(app: FastAPI) -> list[str]:
    """What vLLM took from --allowed-origins."""
    layers: list[Any] = [one for one in app.user_middleware if one.cls is CORSMiddleware]
    return [origin for layer in layers for origin in layer.kwargs["allow_origins"]]


def install_middleware(app: FastAPI, outer: Layer, authentication: Layer) -> None:
    """`authentication` stands where vLLM's did: inside any --middleware, and just outside CORS."""
    replaced = AuthenticationMiddleware, XRequestIdMiddleware
    layers: list[Any] = [layer for layer in app.user_middleware if layer.cls not in replaced]
    place = [layer.cls for layer in layers].index(CORSMiddleware)
    layers.insert(place, Middleware(authentication))
    app.user_middleware[:] = layers
    app.middleware_stack = outer(app.build_middleware_stack())


def workers_folder(api_workers: int) -> Path | None:
    """A folder that several API workers share for the server's life. One worker has none."""
    return Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]) if api_workers > 1 else None
