"""The sending half of a WebSocket session: utterances out, sentence by sentence."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import WebSocket, WebSocketDisconnect
from starlette.websockets import WebSocketState

from vllm_voxtalker.audio.pool.pool import EncoderPool
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.server.failures import FAILURES, report
from vllm_voxtalker.server.openai.replies import usage_of
from vllm_voxtalker.speech.conversation import Conversation, Utterance
from vllm_voxtalker.speech.encoding import encode_stream, encode_whole
from vllm_voxtalker.speech.narration import Narration


@dataclass(frozen=True)
class Setup:
    """What a `session.config` comes to."""

    conversation: Conversation
    output: Output
    stream_audio: bool


@dataclass
class Turn:
    index: int
    utterance: Utterance
    setup: Setup
    sentences: int = 0


class Sender:
    def __init__(self, socket: WebSocket, stall_seconds: float, encoders: EncoderPool) -> None:
        self._socket = socket
        self._stall_seconds = stall_seconds
        self._encoders = encoders

    async def say(self, turn: Turn) -> None:
        """Send all of an utterance's messages, the last being `session.done`."""
        utterance = turn.utterance
        summary: dict[str, Any] = {}
        try:
            if first := await utterance.next_piece():
                narration = await turn.setup.conversation.narrate(utterance.description)
                async with (
                    self._encoders.admit(turn.setup.output),
                    aclosing(narration.read(utterance.pieces_from(first))) as chunks,
                ):
                    async for chunk in chunks:
                        await self._say_sentence(turn, narration, _sentence(chunk, chunks))
                summary = {
                    "finish_reason": narration.finish_reason,
                    "seed": narration.seed,
                    "usage": usage_of(narration.usage),
                }
            elif not utterance.is_blank:
                raise InvalidRequestError("The text has nothing to say: no letters or digits.")
        except FAILURES as error:
            await self.send_error(error)
            summary = {"finish_reason": "error"}
        while await utterance.next_piece():  # what a length cap or an error left unsaid
            pass
        await self.send(
            "session.done", utterance_index=turn.index, total_sentences=turn.sentences, **summary
        )

    async def send(self, type: str, **fields: Any) -> None:
        text = orjson.dumps({"type": type, **fields}).decode()
        await self._send({"type": "websocket.send", "text": text})

    async def send_error(self, error: Exception) -> None:
        await self.send("error", message=report(error).message)

    async def close(self, code: int) -> None:
        await self._send({"type": "websocket.close", "code": code})

    async def _say_sentence(
        self, turn: Turn, narration: Narration, chunks: AsyncGenerator[Chunk, None]
    ) -> None:
        output = turn.setup.output
        place = {"utterance_index": turn.index, "sentence_index": turn.sentences}
        turn.sentences += 1
        await self.send(
            "audio.start",
            **place,
            sentence_text=narration.piece,
            format=output.format,
            sample_rate=output.rate,
        )
        size = 0
        encode = encode_stream if turn.setup.stream_audio else _encode_as_one_frame
        try:
            async with aclosing(
                encode(chunks, output, self._encoders, is_newcomer=False)
            ) as frames:
                async for frame in frames:
                    if frame:
                        await self._send({"type": "websocket.send", "bytes": frame})
                        size += len(frame)
        except FAILURES:
            await self.send(
                "audio.done", **place, total_bytes=size, error=True, finish_reason="error"
            )
            raise
        reason = narration.piece_finish_reason
        await self.send("audio.done", **place, total_bytes=size, error=False, finish_reason=reason)

    async def _send(self, message: dict[str, Any]) -> None:
        if self._socket.application_state is not WebSocketState.CONNECTED:
            raise WebSocketDisconnect
        try:
            async with asyncio.timeout(self._stall_seconds):
                await self._socket.send(message)
        except TimeoutError:
            raise WebSocketDisconnect from None


async def _sentence(chunk: Chunk, rest: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
    yield chunk
    while not chunk.finish_reason:
        chunk = await anext(rest)
        yield chunk


async def _encode_as_one_frame(
    chunks: AsyncGenerator[Chunk, None], output: Output, pool: EncoderPool, *, is_newcomer: bool
) -> AsyncGenerator[bytes, None]:
    file = await encode_whole(chunks, output, pool, is_newcomer=is_newcomer)
    yield b"".join([block async for block in file.read()])
