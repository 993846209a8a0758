"""Reading a form from a body that is whole in memory."""

import asyncio
from collections.abc import AsyncGenerator

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request

_SLICE_BYTES = 16 << 10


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


async def _slices(body: bytes) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(body), _SLICE_BYTES):
        yield body[start : start + _SLICE_BYTES]
        await asyncio.sleep(0)
    yield b""
