"""What OpenAI's routes say beside the audio: events, usage and verification."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

import pybase64

from vllm_voxtalker.audio.formats import Format
from vllm_voxtalker.entrypoints.server.failures import Failure
from vllm_voxtalker.entrypoints.server.streaming import event, events
from vllm_voxtalker.serving.hearing.checking import Verification
from vllm_voxtalker.serving.request import Request, Usage

_MOST_HEADER_BYTES = 2048  # nginx takes 4 KiB of headers in all


def as_events(parts: AsyncGenerator[bytes, None], request: Request) -> AsyncGenerator[bytes, None]:
    return events(
        _deltas(parts, request.output.format),
        request.word_times,
        lambda times: _event("timestamps", words=times.words, estimated=times.estimated),
        lambda: _event("done", **summary_of(request)),
    )


async def _deltas(
    parts: AsyncGenerator[bytes, None], format: Format
) -> AsyncGenerator[bytes, None]:
    # Base64 needs no escaping, so it goes between the quotes with no pass through a JSON writer.
    head, tail = _event("delta", audio="?", response_format=format).split(b"?")
    async with aclosing(parts):
        async for part in parts:
            if part:
                yield b"".join((head, pybase64.b64encode(part), tail))


def error_event(failure: Failure) -> bytes:
    return _event("error", error=failure.model_dump())


def summary_of(request: Request) -> dict[str, Any]:
    """Once its stream has ended."""
    summary = {"usage": usage_of(request.usage), "finish_reason": request.finish_reason}
    if request.verification is None:
        return summary
    return summary | {"verification": request.verification}


def verification_header(verification: Verification) -> str:
    """JSON in ASCII, with as many of the passages as fit."""
    passages, left = [], _MOST_HEADER_BYTES
    for passage in map(asdict, verification.passages):
        if (left := left - len(json.dumps(passage))) < 0:
            break
        passages.append(passage)
    return json.dumps(vars(verification) | {"passages": passages}, separators=(",", ":"))


def usage_of(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.patches,
        "total_tokens": usage.prompt_tokens + usage.patches,
        "input_token_details": {
            "text_tokens": usage.prompt_tokens - usage.clip_tokens,
            "audio_tokens": usage.clip_tokens,
        },
    }


def _event(kind: str, **fields: Any) -> bytes:
    return event({"type": f"speech.audio.{kind}", **fields})
