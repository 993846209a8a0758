"""What /v1/audio/speech/stream sends."""

import asyncio
from typing import Any

from vllm_voxtalker.entrypoints.openai.replies import summary_of
from vllm_voxtalker.entrypoints.server.sockets.outbox import Outbox
from vllm_voxtalker.serving.hearing.timing import Timestamps
from vllm_voxtalker.serving.session.turn import Turn


class SpeechMessages:
    """A binary frame names no context: it belongs to the last `audio.start` or `audio.resume`."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._speaking: int | None = None  # the index of the turn that frames belong to
        self._framing = asyncio.Lock()

    async def open_sentence(self, turn: Turn, text: str) -> None:
        output = turn.setup.output
        fields = {"sentence_text": text, "format": output.format, "sample_rate": output.rate}
        async with self._framing:
            await self._send("audio.start", turn, sentence_index=turn.sentences - 1, **fields)
            self._speaking = turn.index

    async def send_audio(self, turn: Turn, data: bytes) -> None:
        async with self._framing:
            if self._speaking != turn.index:
                await self._send("audio.resume", turn, sentence_index=turn.sentences - 1)
                self._speaking = turn.index
            await self._outbox.send({"type": "websocket.send", "bytes": data})

    async def close_sentence(self, turn: Turn, size: int, finish_reason: str | None) -> None:
        await self._send(
            "audio.done",
            turn,
            sentence_index=turn.sentences - 1,
            total_bytes=size,
            error=finish_reason == "error",
            finish_reason=finish_reason,
        )

    async def send_flushed(self, turn: Turn) -> None:
        await self._send("audio.flushed", turn)

    async def send_times(self, turn: Turn, timestamps: Timestamps) -> None:
        times = {"words": timestamps.words, "estimated": timestamps.estimated}
        await self._send("audio.timestamps", turn, sentence_index=timestamps.run, **times)

    async def send_done(self, turn: Turn) -> None:
        summary: dict[str, Any] = {}
        if turn.has_failed:
            summary = {"finish_reason": "error"}
        elif request := turn.request:
            summary = {"seed": request.seed, **summary_of(request)}
        await self._send("session.done", turn, total_sentences=turn.sentences, **summary)

    async def send_cancelled(self, context: str | None, turn: Turn | None) -> None:
        if turn is None:
            nothing = {"type": "audio.cancelled", "utterance_index": None}
            await self._outbox.send_json(nothing | about(context))
        else:
            sent = {"audio_seconds": round(turn.seconds, 3), "characters": turn.characters}
            await self._send("audio.cancelled", turn, **sent)

    async def _send(self, type: str, turn: Turn, **fields: Any) -> None:
        message = {"type": type, **about(turn.context), "utterance_index": turn.index, **fields}
        await self._outbox.send_json(message)


def about(context: str | None) -> dict[str, Any]:
    """A client that names no context never sees the key."""
    return {} if context is None else {"context_id": context}
