"""Puts keys, tenants' limits and the request log in front of a server's routes."""

import asyncio
import logging

from fastapi import FastAPI
from starlette.types import ASGIApp

from vllm_voxtalker.caller import OPERATOR
from vllm_voxtalker.engine.front.app import keep_names_for_operator
from vllm_voxtalker.engine.front.middleware import allowed_origins, api_keys, install_middleware
from vllm_voxtalker.entrypoints.server.browsers import BrowserGuard
from vllm_voxtalker.entrypoints.server.request_log import RequestLog
from vllm_voxtalker.entrypoints.server.tenants.keys import Keys
from vllm_voxtalker.entrypoints.server.tenants.middleware import Authentication, TenantLimit
from vllm_voxtalker.entrypoints.server.tenants.open_requests import OpenRequests
from vllm_voxtalker.serving.service import SpeechService

logger = logging.getLogger("vllm.voxtalker")


def install_tenants(
    app: FastAPI, service: SpeechService, open_requests: OpenRequests
) -> "asyncio.Task[None] | None":
    """Returns the task that follows `tenants_file`, which lives only while it is held."""
    file = service.settings.tenants_file
    keys = Keys(api_keys(app), file and file.expanduser(), service.voices.folder.root.folder)

    def guards(inner: ASGIApp) -> ASGIApp:
        guard = BrowserGuard(inner, allowed_origins(app), keys.are_needed)
        return Authentication(guard, keys) if keys.are_needed else guard

    def limits(inner: ASGIApp) -> ASGIApp:
        return TenantLimit(inner, open_requests) if keys.has_tenants else inner

    install_middleware(app, RequestLog, guards, limits)
    if not keys.has_tenants:
        return None
    keep_names_for_operator(app)
    if OPERATOR not in keys.tenant_names and service.voices.folder.root.list().voices:
        logger.warning(
            "The voices that were stored with no tenants belong to the tenant %r, which has no "
            "key. To use them, add it to the tenants_file, or give --api-key.",
            OPERATOR,
        )
    return asyncio.create_task(keys.follow())
