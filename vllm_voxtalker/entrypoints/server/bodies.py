"""Parsing JSON and forms that are whole in memory, without holding up the event loop."""

import asyncio
import codecs
import re
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from typing import Any
from uuid import uuid4

import numpy as np
import orjson
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser
from starlette.requests import Request

from vllm_voxtalker.errors import InvalidRequestError

# Parsing and validating take the event loop's time for each value.
MAX_JSON_VALUES = 150_000  # more than the largest batch has
MAX_JSON_MARKS = 500_000  # with those in strings
WHOLE_BYTES = 2 << 20
SLICE_BYTES = 128 << 10
_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_VALUES_IN_A_PASS = 2000
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_UP_TO_AN_OPEN_STRING = re.compile(rb'(?:[^"]++|"%s)*+' % _REST_OF_STRING.pattern, re.DOTALL)

_FORM_SLICE_BYTES = 16 << 10
# What other servers' clients say of a voice, and VoxCPM2 has no use for.
_HINTS = ("language", "locale", "accent", "mode", "enhance", "base_voice_id")


async def parse_json(body: bytes) -> Any:
    """As `orjson.loads`, but it takes a byte order mark, and bounds the count of values.

    A large clip would hold the event loop for a fifth of a second, and a thread the GIL, so long
    strings are taken out first and decoded a slice at a time.
    """
    start = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    if len(body) <= WHOLE_BYTES:
        return _parse(body[start:])
    outline, strings = bytearray(), dict[str, str]()
    while start < len(body):
        short = _UP_TO_AN_OPEN_STRING.match(body, start, start + SLICE_BYTES)
        if short and short.end() > start:
            outline += short[0]
            start = short.end()
        else:
            mark = uuid4().hex
            strings[mark], start = await _read_string(body, start + 1)
            outline += orjson.dumps(mark)
        await asyncio.sleep(0)
    return await _put_back(strings, _parse(bytes(outline)))


def check_json_size(text: str | bytes) -> None:
    """Before parsing: a bound on how many values there are."""
    if len(text) <= 2 * MAX_JSON_VALUES:  # any shorter text is quick to parse
        return
    data = text.encode() if isinstance(text, str) else text
    marks = sum(map(data.count, b",[{"))
    if marks > MAX_JSON_MARKS and len(text) > 2 * MAX_JSON_MARKS:
        raise _too_many(MAX_JSON_MARKS)
    if marks > MAX_JSON_VALUES and _has_too_many_values(data):
        raise _too_many(MAX_JSON_VALUES)


def _has_too_many_values(data: bytes) -> bool:
    """A mark is outside any string if an even number of quotes comes before it."""
    if b'\\"' in data:
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(data, np.uint8)
    if np.count_nonzero(is_quote := codes == ord('"')) > 4 * MAX_JSON_VALUES:  # four in a field
        return True
    marks = np.flatnonzero((codes == ord(",")) | (codes == ord("[")) | (codes == ord("{")))
    quotes_before = np.searchsorted(np.flatnonzero(is_quote), marks)
    return int(np.count_nonzero(quotes_before % 2 == 0)) > MAX_JSON_VALUES


def _too_many(most: int) -> InvalidRequestError:
    return InvalidRequestError(f"The JSON has too many values: over {most} commas and brackets.")


def _parse(text: bytes) -> Any:
    check_json_size(text)
    return orjson.loads(text)


async def _read_string(body: bytes, start: int) -> tuple[str, int]:
    """From just after its opening quote. Also returns where it ends."""
    parts = []
    while True:
        limit = start + SLICE_BYTES
        if body.find(b'"', start, limit) >= 0 and (
            rest := _REST_OF_STRING.match(body, start, limit)
        ):
            parts.append(orjson.loads(b'"' + rest[0]))
            return "".join(parts), rest.end()
        if limit >= len(body):
            raise orjson.JSONDecodeError("a string has no end", "", 0)
        part, size = _decode_most(body[start:limit])
        parts.append(part)
        start += size
        await asyncio.sleep(0)


def _decode_most(text: bytes) -> tuple[str, int]:
    """Its end may cut a character, and orjson refuses half of one."""
    for size in range(len(text), len(text) - _LONGEST_CHARACTER, -1):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(b'"%s"' % text[:size]), size
    return orjson.loads(b'"%s"' % text), len(text)  # which raises, with the reason


async def _put_back(strings: dict[str, str], value: Any) -> Any:
    containers, seen = [root := [value]], 0
    while strings and containers:
        container: Any = containers.pop()
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            if isinstance(member := container[key], dict | list):
                containers.append(member)  # type: ignore[arg-type]
            elif member in strings:
                container[key] = strings.pop(member)
            if key in strings:
                container[strings.pop(key)] = container.pop(key)
            if (seen := seen + 1) % _VALUES_IN_A_PASS == 0:
                await asyncio.sleep(0)
    return root[0]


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
    for start in range(0, len(body), _FORM_SLICE_BYTES):
        yield body[start : start + _FORM_SLICE_BYTES]
        await asyncio.sleep(0)
    yield b""
