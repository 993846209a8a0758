"""vLLM's web application, as a server of speech changes and reads it."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, request_response
from starlette.types import ASGIApp, Receive, Scope, Send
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
