"""vLLM's routes that would throw speech away, or do work for a client that has no key."""

import re

from fastapi import Request, Response
from starlette.routing import BaseRoute, Route

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.server.failures import failure_response

# Each stands for the paths below it too. --api-key guards only those under /v1 and /inference.
REFUSED = (
    "/v1/completions",
    "/v1/chat",
    "/v1/responses",
    "/v1/messages",
    "/v1/decisions",
    "/v1/systemone",
    "/inference",
    "/cohere",
    "/invocations",
    "/generative_scoring",
    "/scale_elastic_ep",
    "/is_scaling_elastic_ep",
    "/adapters",
    "/tokenize",
    "/detokenize",
)
_IS_REFUSED = re.compile(f"({'|'.join(REFUSED)})(/.*)?")


def with_refusals(routes: list[BaseRoute]) -> list[BaseRoute]:
    """The same routes, but with a pointer to the speech route in place of those in `REFUSED`."""
    refusals = [
        Route(prefix + below, refuse, methods=["GET", "POST", "DELETE"], include_in_schema=False)
        for prefix in REFUSED
        for below in ("", "/{path:path}")
    ]
    # Later releases of FastAPI hold whole routers here, which the refusals then hide.
    kept = [route for route in routes if not _IS_REFUSED.fullmatch(getattr(route, "path", ""))]
    return [*refusals, *kept]


async def refuse(request: Request) -> Response:
    return failure_response(
        InvalidRequestError("This model makes speech, not text: use POST /v1/audio/speech.")
    )
