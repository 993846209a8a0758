"""The endpoint plugin that vLLM loads when VLLM_PLUGINS names it."""

import asyncio
import secrets
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import lru_cache
from typing import Any, Literal

import pybase64
from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.datastructures import State

from vllm_voxtalker.audio.decode import decode_clip
from vllm_voxtalker.audio.encode import MEDIA_TYPES, StreamEncoder
from vllm_voxtalker.audio.file_encoder import FileEncoder
from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.params import SpeechArgs
from vllm_voxtalker.engine.prompts import write_prompt
from vllm_voxtalker.engine.service import SpeechEngine
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode


class SpeechRequest(BaseModel):
    input: str
    response_format: Literal["wav", "pcm"] = "wav"
    sample_rate: int = 48_000
    stream_format: Literal["audio"] | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    clone_mode: CloneMode | None = None
    seed: int | None = None
    max_new_tokens: int | None = None
    cfg_value: float = limits.DEFAULT_GUIDANCE
    inference_timesteps: int = limits.DEFAULT_FLOW_STEPS


@lru_cache(64)
def _read_clip(url: str) -> Audio:
    data = pybase64.b64decode(url.partition(",")[2])
    clip = decode_clip(
        data, min_seconds=limits.MIN_CLIP_SECONDS, max_seconds=limits.MAX_CLIP_SECONDS
    )
    return resample(clip, 16_000)


class SpeechEndpoints:
    name = "voxtalker"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        app.post("/v1/audio/speech")(self.create_speech)

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        self.engine = SpeechEngine(engine_client)

    async def create_speech(self, body: SpeechRequest) -> Response:
        clips = [await asyncio.to_thread(_read_clip, body.ref_audio)] if body.ref_audio else []
        seed = secrets.randbits(63) if body.seed is None else body.seed
        chunks = self.engine.speak(
            write_prompt(body.input, clips, body.ref_text, body.clone_mode),
            SpeechArgs(body.cfg_value, body.inference_timesteps, body.max_new_tokens),
            seed,
        )
        first = await anext(chunks)
        shape = body.response_format, first.audio.sample_rate, body.sample_rate
        headers = {"x-seed": str(seed), "content-type": MEDIA_TYPES[body.response_format]}
        if body.response_format == "wav" and not body.stream_format:
            with FileEncoder(*shape) as file:
                file.write(first.audio.samples)
                async for chunk in chunks:
                    file.write(chunk.audio.samples)
                file.finish()
                return Response(b"".join(file.chunks()), headers=headers)
        encoder = StreamEncoder(*shape)

        async def stream() -> AsyncIterator[bytes]:
            async with aclosing(chunks):
                yield encoder.write(first.audio.samples)
                async for chunk in chunks:
                    yield encoder.write(chunk.audio.samples)
            yield encoder.close()

        return StreamingResponse(stream(), headers=headers)
