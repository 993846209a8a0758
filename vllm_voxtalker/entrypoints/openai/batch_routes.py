"""POST /v1/audio/speech/batch. Each item's audio waits in a file, so memory stays flat."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any
from uuid import uuid4

import orjson
import pybase64
from fastapi import APIRouter, Request, Response

from vllm_voxtalker.audio.formats import MEDIA_TYPES
from vllm_voxtalker.entrypoints.openai.replies import summary_of
from vllm_voxtalker.entrypoints.openai.schemas import BatchItem, BatchRequest
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import DOCUMENTED, FAILURES, report
from vllm_voxtalker.entrypoints.server.guarded_route import GuardedRoute
from vllm_voxtalker.entrypoints.server.streaming import Streamed
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.encoding import AudioFile, encode_whole
from vllm_voxtalker.serving.hearing.timing import Timestamps, sending_times
from vllm_voxtalker.serving.options import Sending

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
    return Streamed(_reply(context, body), {"content-type": "application/json"})


async def _reply(context: Context, body: BatchRequest) -> AsyncGenerator[bytes, None]:
    with ExitStack() as files:
        items = map(body.with_defaults, body.items)
        results = await context.service.batches.run(partial(_say, context, files), items)
        failed = sum(file is None for _, file in results)
        totals = {"total": len(results), "succeeded": len(results) - failed, "failed": failed}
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
            await asyncio.sleep(0)  # a quick reader never makes sending wait
        yield b"]}"


async def _say(context: Context, files: ExitStack, item: BatchItem) -> Result:
    service = context.service
    pieces: list[Timestamps] = []

    async def keep(timestamps: Timestamps) -> None:
        pieces.append(timestamps)

    try:
        output = context.output(item)
        context.check_model(item.model)
        narration, text = await service.prepare(item.input, item.say_options(), Sending.BACKGROUND)
        async with sending_times(narration.word_times, keep):
            chunks = narration.say(text)
            file = await encode_whole(chunks, output, service.encoders, is_newcomer=False)
            files.enter_context(file.spool)
    except FAILURES as error:
        return {"status": "error", "error": report(error).message}, None
    fields = {
        "status": "success",
        "media_type": MEDIA_TYPES[output.format],
        "sample_rate": output.rate,
        "seed": narration.seed,
        "fingerprint": narration.fingerprint,
        **summary_of(narration),
    }
    if item.word_timestamps:
        fields["words"] = [word for piece in pieces for word in piece.words]
        fields["estimated"] = service.listener is None or any(piece.estimated for piece in pieces)
    return fields, file


def _left_open(fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields).removesuffix(b"}")
