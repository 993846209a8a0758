"""Chooses between a server and an engine in this process."""

import math
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from vllm_voxtalker.cli.client.api import Api
from vllm_voxtalker.cli.client.own_engine import own_engine

# A whole file's first byte comes only when its last word has been said.
_TIMEOUT = httpx.Timeout(None, connect=10)
# The server closes a connection that idles for 5 s, which could race with its reuse.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=2)
_PATIENCE_SECONDS = 60


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Api]:
    if args.url:
        headers = {"authorization": f"Bearer {args.api_key}"} if args.api_key else {}
        async with httpx.AsyncClient(
            base_url=args.url, headers=headers, timeout=_TIMEOUT, limits=_LIMITS
        ) as http:
            yield Api(http, args.model, _PATIENCE_SECONDS)
    else:
        async with own_engine(args) as app:
            transport = httpx.ASGITransport(app)
            async with httpx.AsyncClient(base_url="http://engine", transport=transport) as http:
                yield Api(http, None, math.inf)  # only our own requests fill this engine
