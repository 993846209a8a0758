"""Our middleware in vLLM's application, in the place of its checks of keys and its request ids."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette._utils import get_route_path
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Scope
from vllm.entrypoints.serve.middleware.authenticate import GUARDED_PREFIX, AuthenticationMiddleware
from vllm.entrypoints.serve.middleware.x_request_id import XRequestIdMiddleware

Layer = Callable[[ASGIApp], ASGIApp]

# Those of vLLM's routes that need a key, stay on, and change the server for everyone.
OPERATOR_PATHS = ("/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/")
CARTESIA = "/cartesia"
_GUARDED = (*GUARDED_PREFIX, CARTESIA)
_SPEECH = ("/v1/audio/speech/", f"{CARTESIA}/tts/")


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
