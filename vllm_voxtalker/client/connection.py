"""Chooses between a server and an engine in this process."""

import math
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx

from vllm_voxtalker.client.api import Api
from vllm_voxtalker.client.clients import Clients
from vllm_voxtalker.client.own_engine import own_engine

# A whole file's first byte comes only when its last word has been said.
_TIMEOUT = httpx.Timeout(None, connect=30)
# A proxy may close an idle connection soon, which could race with its reuse.
_LIMITS = httpx.Limits(keepalive_expiry=2)
_PATIENCE_SECONDS = 60
_OWN_URL = "http://engine"


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Api]:
    if args.url:
        headers = {"authorization": f"Bearer {args.api_key}"} if args.api_key else {}
        make = partial(
            httpx.AsyncClient,
            base_url=args.url,
            headers=headers,
            timeout=_TIMEOUT,
            limits=_LIMITS,
            verify=httpx.create_ssl_context(),  # which is slow to make
        )
        async with Clients(make) as clients:
            yield Api(clients, args.url, args.model, _PATIENCE_SECONDS)
    else:
        async with own_engine(args) as app:
            transport = httpx.ASGITransport(app)
            make = partial(httpx.AsyncClient, base_url=_OWN_URL, transport=transport)
            async with Clients(make) as clients:
                # Only our own requests fill this engine.
                yield Api(clients, _OWN_URL, None, math.inf)
