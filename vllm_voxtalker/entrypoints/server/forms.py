"""Reading a form from a body that is whole in memory."""

import asyncio
from collections.abc import AsyncGenerator, Collection

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request

from vllm_voxtalker.errors import InvalidRequestError

_SLICE_BYTES = 16 << 10
# What other servers' clients say of a voice, and VoxCPM2 has no use for.
_HINTS = ("language", "locale", "accent", "mode", "enhance", "base_voice_id")


async def read_form(request: Request) -> FormData:
    """As `Request.form`, but with no temporary file, and a little in each pass of the loop."""
    body = await request.body()
    parser: FormParser | MultiPartParser
    match request.headers.get("content-type", "").partition(";")[0].strip().lower():
        case "multipart/form-data":
            parser = MultiPartParser(request.headers, _slices(body))
            parser.spool_max_size = len(body)
        case "application/x-www-form-urlencoded":
            parser = FormParser(request.headers, _slices(body))
        case _:
            return FormData()
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None


def check_fields(form: FormData, known: Collection[str]) -> None:
    """FastAPI would skip an unknown one, and a misspelt `overwrite` would cost a voice."""
    for name, value in form.multi_items():
        if value != "" and name not in known and name not in _HINTS:
            raise InvalidRequestError(f"{name[:100]}: There is no such field.", name[:100])


async def _slices(body: bytes) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(body), _SLICE_BYTES):
        yield body[start : start + _SLICE_BYTES]
        await asyncio.sleep(0)
    yield b""
