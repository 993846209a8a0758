"""POST /cartesia/access-token."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from vllm_voxtalker.engine.front.middleware import CARTESIA
from vllm_voxtalker.entrypoints.cartesia.schemas import Lenient
from vllm_voxtalker.entrypoints.server.failures import DOCUMENTED
from vllm_voxtalker.entrypoints.server.guarded_route import GuardedRoute
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.entrypoints.server.tokens import MOST_SECONDS, make_token
from vllm_voxtalker.errors import InvalidRequestError

router = APIRouter(
    prefix=CARTESIA, route_class=GuardedRoute, responses=DOCUMENTED, tags=["cartesia"]
)

_DEFAULT_SECONDS = 300


class TokenRequest(Lenient):
    grants: dict[str, bool | None] | None = Field(None, description="Only `tts` can be granted.")
    expires_in: int | None = Field(None, ge=1, le=MOST_SECONDS, description="In seconds.")


@router.post("/access-token")
async def create_token(body: TokenRequest, request: Request) -> Response:
    """A short-lived token that can only speak, for a browser to use in place of this key."""
    caller = caller_of(request.scope)
    if caller.key_owner is None:
        raise InvalidRequestError(
            "This server has no keys, so it has no tokens. Start it with --api-key, or name the "
            "page's origin in --allowed-origins."
        )
    if body.grants and [name for name, is_asked in body.grants.items() if is_asked] != ["tts"]:
        raise InvalidRequestError('A token can only speak: ask for {"tts": true} alone.', "grants")
    token = await make_token(caller.key_owner, caller.key, body.expires_in or _DEFAULT_SECONDS)
    return JSONResponse({"token": token}, headers={"cache-control": "no-store"})
