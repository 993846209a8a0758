"""vLLM's web application, as a server of speech changes and reads it."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from fastapi import FastAPI
from starlette.routing import BaseRoute, Route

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
    *("/pause", "/resume", "/is_paused", "/abort_requests", "/collective_rpc"),
}


def install_routes(app: FastAPI, ours: Sequence[BaseRoute], refuse: Callable[..., Any]) -> None:
    """Add `ours`. `refuse` answers for any route that is neither allowed nor another plugin's."""
    # A plugin may mount an application, or add a function, from any package.
    has_neighbours = any(
        _package_of(plugin) != "vllm_voxtalker" for plugin in app.state.endpoint_plugins
    )

    def vet(route: Any) -> BaseRoute:
        is_vllms = _package_of(getattr(route, "endpoint", route.app)) == "vllm"
        if route.path in ALLOWED or (has_neighbours and not is_vllms):
            return route
        return Route(route.path, refuse, methods=["GET", "POST", "DELETE"], include_in_schema=False)

    # Ours go first: the router and the metrics each try the routes in turn, on every request.
    app.router.routes[:] = [*ours, *map(vet, app.router.routes)]
    app.openapi_schema = None


def fail_health_checks(app: FastAPI, refuse: Callable[..., Any]) -> None:
    """From now on `refuse` answers them, as proxies differ in which one they ask."""
    app.router.routes[:0] = [Route(path, refuse, methods=["GET", "POST"]) for path in HEALTH]


def served_names(args: Namespace) -> list[str]:
    return args.served_model_name or [args.model]


def count_load(app: FastAPI, requests: int) -> None:
    """Add to what GET /load reports."""
    if app.state.enable_server_load_tracking:
        app.state.server_load_metrics += requests


def _package_of(thing: object) -> str:
    return thing.__module__.partition(".")[0]
