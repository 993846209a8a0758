"""POST /v1/audio/speech/batch. Each item's audio waits in a file, so memory stays flat."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from typing import Any
from uuid import uuid4

import orjson
import pybase64
from fastapi import APIRouter, Request, Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.server.context import Context
from vllm_voxtalker.server.failures import DOCUMENTED, FAILURES, report
from vllm_voxtalker.server.guarded_route import GuardedRoute
from vllm_voxtalker.server.openai.replies import Streamed, usage_of
from vllm_voxtalker.server.openai.schemas import BatchItem, BatchRequest
from vllm_voxtalker.speech.encoding import AudioFile, encode_whole
from vllm_voxtalker.speech.options import Sending

router = APIRouter(route_class=GuardedRoute, responses=DOCUMENTED, tags=["speech"])

Result = tuple[dict[str, Any], AudioFile | None]


@router.post("/v1/audio/speech/batch")
async def create_speech_batch(body: BatchRequest, request: Request) -> Response:
    """Say several texts. The reply is 200 even if some of them fail."""
    context = Context.of(request.scope)
    context.check_model(body.model)
    if len(body.items) > (most := context.service.settings.max_batch_items):
        raise InvalidRequestError(
            f"A batch has at most {most} items, not {len(body.items)}.", "items"
        )
    context.service.check_length(sum(len(item.input) for item in body.items), "items")
    items = [body.with_defaults(item) for item in body.items]
    return Streamed(_reply(context, items), {"content-type": "application/json"})


async def _reply(context: Context, items: list[BatchItem]) -> AsyncGenerator[bytes, None]:
    with ExitStack() as files:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_say(context, item, files)) for item in items]
        results = [task.result() for task in tasks]
        failed = sum(file is None for _, file in results)
        totals = {"total": len(items), "succeeded": len(items) - failed, "failed": failed}
        yield _left_open({"id": f"speech-batch-{uuid4().hex}", **totals}) + b',"results":['
        for index, (fields, file) in enumerate(results):
            yield (b"," if index else b"") + _left_open({"index": index, **fields})
            if file is not None:
                yield b',"audio_data":"'
                async with aclosing(file.read()) as blocks:
                    async for block in blocks:
                        yield pybase64.b64encode(block)
                yield b'"'
            yield b"}"
        yield b"]}"


async def _say(context: Context, item: BatchItem, files: ExitStack) -> Result:
    service = context.service
    try:
        output = context.output(item)
        async with service.batch_slots:
            context.check_model(item.model)
            options = item.say_options()
            narration, text = await service.prepare(item.input, options, Sending.BACKGROUND)
            file = await encode_whole(
                narration.say(text), output, service.encoders, is_newcomer=False
            )
    except FAILURES as error:
        return {"status": "error", "error": report(error).message}, None
    files.enter_context(file.spool)
    return {
        "status": "success",
        "media_type": MEDIA_TYPES[output.format],
        "sample_rate": output.rate,
        "seed": narration.seed,
        "finish_reason": narration.finish_reason,
        "usage": usage_of(narration.usage),
    }, file


def _left_open(fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields).removesuffix(b"}")
