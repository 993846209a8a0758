"""Parsing a JSON body. A large clip in it would hold the event loop for a fifth of a second, and
a thread the GIL, so long strings are taken out first and decoded a slice at a time."""

import asyncio
import codecs
import re
from contextlib import suppress
from typing import Any
from uuid import uuid4

import orjson

from vllm_voxtalker.entrypoints.server.fields import check_json_size

WHOLE_BYTES = 2 << 20
SLICE_BYTES = 128 << 10
_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_VALUES_IN_A_PASS = 2000
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_UP_TO_AN_OPEN_STRING = re.compile(rb'(?:[^"]++|"%s)*+' % _REST_OF_STRING.pattern, re.DOTALL)


async def parse_json(body: bytes) -> Any:
    """As `orjson.loads`, but it takes a byte order mark, and bounds the count of values."""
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
