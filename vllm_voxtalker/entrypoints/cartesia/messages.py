"""What the socket and the events say."""

import time
from http import HTTPStatus
from typing import Any

import pybase64

from vllm_voxtalker.entrypoints.server.failures import Failure
from vllm_voxtalker.serving.hearing.timing import Timestamps
from vllm_voxtalker.serving.request import Caller

Message = dict[str, Any]


def chunk(context: str | None, data: bytes, since: float) -> Message:
    """`since` is when the work on it began."""
    step_time = round(1000 * (time.monotonic() - since), 1)
    return _part("chunk", context, data=pybase64.b64encode_as_string(data), step_time=step_time)


def timestamps(context: str | None, times: Timestamps, offset: float = 0) -> Message:
    columns = {
        "words": [word.word for word in times.words],
        "start": [round(offset + word.start, 3) for word in times.words],
        "end": [round(offset + word.end, 3) for word in times.words],
    }
    return _part("timestamps", context, word_timestamps=columns, estimated=times.estimated)


def flush_done(context: str | None, number: int) -> Message:
    return _part("flush_done", context, flush_done=True, flush_id=number)


def done(context: str | None) -> Message:
    return _part("done", context, status_code=HTTPStatus.OK.value, done=True)


def error(context: str | None, failure: Failure, caller: Caller) -> Message:
    """It is not `done`, or LiveKit would take it for a good ending."""
    return _part(
        "error",
        context,
        status_code=failure.code,
        title=HTTPStatus(failure.code).phrase,
        message=failure.message,
        error=failure.message,  # LiveKit's Node plugin skips an error that lacks it
        error_code=failure.type,
        request_id=caller.request_id,
    )


def _part(type: str, context: str | None, **fields: Any) -> Message:
    status = HTTPStatus.PARTIAL_CONTENT.value
    return {"type": type, "context_id": context, "status_code": status, "done": False, **fields}
