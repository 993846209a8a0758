"""Failures in vLLM's error shape."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from vllm_voxtalker.errors import (
    InvalidRequestError,
    LimitError,
    NameTakenError,
    NotFoundError,
    OverloadedError,
    QuotaError,
    RateError,
    StoppingError,
    StorageError,
    SynthesisError,
    TooLargeError,
)
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.voices.file import VoiceFileError

logger = logging.getLogger("vllm.voxtalker")

# nginx's code. Only the log and the metrics see it, which would otherwise count a 500.
CLIENT_LEFT = 499


class SlowRequestError(InvalidRequestError):
    """The client stopped sending its request."""


class UnknownKeyError(InvalidRequestError):
    """The request has no key, or one that is no tenant's."""


class ForbiddenError(InvalidRequestError):
    """The key is known, but may not do this."""


_KINDS: dict[type[Exception], tuple[int, str]] = {
    InvalidRequestError: (400, "BadRequestError"),
    UnknownKeyError: (401, "AuthenticationError"),
    ForbiddenError: (403, "PermissionDeniedError"),
    NotFoundError: (404, "NotFoundError"),
    SlowRequestError: (408, "RequestTimeoutError"),
    NameTakenError: (409, "ConflictError"),
    TooLargeError: (413, "RequestTooLargeError"),
    LimitError: (429, "RateLimitError"),
    QuotaError: (429, "RateLimitError"),
    RateError: (429, "RateLimitError"),
    SynthesisError: (500, "InternalServerError"),
    VoiceFileError: (500, "InternalServerError"),
    OverloadedError: (503, "ServiceUnavailableError"),
    StoppingError: (503, "ServiceUnavailableError"),
    StorageError: (507, "InsufficientStorageError"),
}
FAILURES = tuple(_KINDS)
_MAX_MESSAGE_LENGTH = 4096


class Failure(BaseModel):
    message: str
    type: str
    param: str | None
    code: int


class FailureReply(BaseModel):
    error: Failure


def report(error: Exception, caller: Caller | None = None) -> Failure:
    """Describe one of `FAILURES` for the client, and log it if it is the server's fault.

    Give the `caller` unless the failure is its reply's status, which the request log sees.
    """
    code, kind = _KINDS[type(error)]
    if code in (500, 507):
        logger.error("A speech request failed: %s", error)
    elif isinstance(error, LimitError | OverloadedError):
        series().refused.labels(error.cause).inc()
    if caller is not None:
        caller.outcomes.add(outcome_of(code))
    param = error.param if isinstance(error, InvalidRequestError) else None
    return Failure(message=str(error)[:_MAX_MESSAGE_LENGTH], type=kind, param=param, code=code)


def outcome_of(code: int) -> str:
    """A failure as the log and the metrics name it."""
    return "refused" if code < 500 or code == 503 else "error"


def failure_response(error: Exception) -> JSONResponse:
    failure = report(error)
    headers = {}
    if isinstance(error, QuotaError | NameTakenError):
        headers["x-should-retry"] = "false"  # OpenAI's and Cartesia's SDKs retry a 409 or a 429
    elif isinstance(error, LimitError):
        headers["retry-after"] = str(error.retry_after)
    elif isinstance(error, OverloadedError):
        headers["retry-after"] = "1"
    if isinstance(error, StoppingError):
        headers["connection"] = "close"  # so that the next try can reach another replica
    return JSONResponse({"error": failure.model_dump()}, failure.code, headers)


async def refuse_stock_route(request: Request) -> JSONResponse:
    message = "This model makes speech, so this route is turned off: use POST /v1/audio/speech."
    return failure_response(InvalidRequestError(message))


def not_json(reason: str) -> InvalidRequestError:
    return InvalidRequestError(f"This is not valid JSON: {reason}.")


def schema_error(problems: Sequence[Mapping[str, Any]], depth: int = 1) -> InvalidRequestError:
    """The first of pydantic's problems, without the value, which can be megabytes of base64."""
    problem = problems[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InvalidRequestError):
        return cause
    if problem["type"] == "json_invalid":
        return not_json(problem["ctx"]["error"])
    # A path opens with `depth` parts such as "body", and may name a branch of a union.
    path = [str(part)[:100] for part in problem["loc"][depth:] if part != "constrained-str"]
    if not path:
        return InvalidRequestError(f"{problem['msg']}.")
    param = ".".join(path)
    reason = "There is no such field" if problem["type"] == "extra_forbidden" else problem["msg"]
    return InvalidRequestError(f"{param}: {reason}.", param)
