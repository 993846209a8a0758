"""POST /v1/audio/speech/batch. Each item's audio waits in a file, so memory stays flat."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any
from uuid import uuid4

import orjson
import pybase64
from fastapi import Request as HttpRequest
from fastapi import Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.entrypoints.openai.replies import summary_of
from vllm_voxtalker.entrypoints.openai.schemas import BatchItem, BatchRequest
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import FAILURES, report
from vllm_voxtalker.entrypoints.server.guarded_route import guarded_router
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.entrypoints.server.streaming import Streamed
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.hearing.timing import Timestamps, sending_times
from vllm_voxtalker.serving.request import Caller, Sending

router = guarded_router("speech")

Result = tuple[dict[str, Any], AsyncGenerator[bytes, None] | None]  # the fields, and the file


@router.post("/v1/audio/speech/batch")
async def create_speech_batch(body: BatchRequest, http: HttpRequest) -> Response:
    """Say several texts. The reply is 200 even if some of them fail."""
    context, caller = Context.of(http.scope), caller_of(http.scope)
    context.check_model(caller, body.model)
    if len(body.items) > (most := context.pipeline.settings.max_batch_items):
        raise InvalidRequestError(
            f"A batch has at most {most} items, not {len(body.items)}.", "items"
        )
    context.pipeline.check_length(sum(len(item.input) for item in body.items), "items")
    return Streamed(_reply(context, caller, body), lambda: {"content-type": "application/json"})


async def _reply(
    context: Context, caller: Caller, body: BatchRequest
) -> AsyncGenerator[bytes, None]:
    characters = sum(len(item.input) for item in body.items)
    async with AsyncExitStack() as files:
        files.enter_context(context.pipeline.accounts.open_batch(caller, characters))
        say, items = partial(_say, context, caller, files), map(body.with_defaults, body.items)
        results = await context.pipeline.admission.run_batch(caller.tenant_id, say, items)
        failed = sum(file is None for _, file in results)
        totals = {"total": len(results), "succeeded": len(results) - failed, "failed": failed}
        yield _left_open({"id": f"speech-batch-{uuid4().hex}", **totals}) + b',"results":['
        for index, (fields, file) in enumerate(results):
            yield (b"," if index else b"") + _left_open({"index": index, **fields})
            if file is not None:
                yield b',"audio_data":"'
                async for block in file:
                    yield pybase64.b64encode(block)
                yield b'"'
            yield b"}"
            await asyncio.sleep(0)  # a quick reader never makes sending wait
        yield b"]}"


async def _say(context: Context, caller: Caller, files: AsyncExitStack, item: BatchItem) -> Result:
    pipeline = context.pipeline
    pieces: list[Timestamps] = []

    async def keep(timestamps: Timestamps) -> None:
        pieces.append(timestamps)

    try:
        options, output = item.say_options(context, caller), item.output(context)
        request = pipeline.request(caller, options, output, Sending.BATCH)
        file = await files.enter_async_context(aclosing(pipeline.speak(request, item.input)))
        async with sending_times(request.word_times, keep):
            await anext(file)
    except FAILURES as error:
        return {"status": "error", "error": report(error, caller).message}, None
    fields = {
        "status": "success",
        "media_type": MEDIA_TYPES[output.format],
        "sample_rate": output.rate,
        "seed": request.seed,
        "fingerprint": request.fingerprint,
        **summary_of(request),
    }
    if item.word_timestamps:
        fields["words"] = [word for piece in pieces for word in piece.words]
        fields["estimated"] = pipeline.listener is None or any(piece.estimated for piece in pieces)
    return fields, file


def _left_open(fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields).removesuffix(b"}")
