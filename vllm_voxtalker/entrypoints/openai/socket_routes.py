"""WebSocket /v1/audio/speech/stream: what its clients' messages mean, and what it sends."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, WebSocket
from pydantic import TypeAdapter

from vllm_voxtalker.entrypoints.openai.replies import summary_of
from vllm_voxtalker.entrypoints.openai.schemas import (
    ClientMessage,
    Close,
    Command,
    InputText,
    SessionConfig,
)
from vllm_voxtalker.entrypoints.server.failures import FAILURES, report
from vllm_voxtalker.entrypoints.server.sockets.outbox import Outbox
from vllm_voxtalker.entrypoints.server.sockets.session import Session
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.hearing.timing import Timestamps
from vllm_voxtalker.serving.request import Sending
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.turn import Setup, Turn
from vllm_voxtalker.serving.session.utterance import Buffering

router = APIRouter()

_MESSAGES: TypeAdapter[ClientMessage] = TypeAdapter(ClientMessage)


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


@router.websocket("/v1/audio/speech/stream")
async def stream_speech(socket: WebSocket) -> None:
    await SpeechSession(socket).serve()


class SpeechSession(Session):
    messages: SpeechMessages
    _config: SessionConfig
    _setup: Setup

    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket)
        self.messages = SpeechMessages(self.outbox)

    async def open(self) -> None:
        message = None
        with suppress(TimeoutError):
            async with asyncio.timeout(self.pipeline.settings.stall_seconds):
                message = await self._receive()
        if not isinstance(message, SessionConfig):
            raise InvalidRequestError("A session must open with session.config.")
        await self._take_config(message)

    async def obey_next(self) -> None:
        message = await self._receive()
        if isinstance(message, Command) and message.type == "input.cancel":
            await self._cancel(message.context_id)
        elif self.is_closing:
            raise InvalidRequestError("The session is closing.")
        elif isinstance(message, SessionConfig):
            await self._configure(message)
        elif isinstance(message, Close):
            self.close_when_said()
        else:
            try:
                self._write(message)
            except FAILURES as error:
                await self.outbox.send_json(self.describe(error) | about(message.context_id))

    def describe(self, error: Exception, turn: Turn | None = None) -> dict[str, Any]:
        context = turn.context if turn else None
        return {"type": "error", "message": report(error, self.caller).message, **about(context)}

    async def _receive(self) -> ClientMessage:
        return await self.inbox.receive(_MESSAGES.validate_json)

    def _write(self, message: InputText | Command) -> None:
        if isinstance(message, InputText):
            self.check_length(message.text, "text")
        elif message.type == "input.flush":
            self.check_length(" ", "text")  # it waits among the text
        name = message.context_id
        utterance = (self.contexts.writing(name) or self.begin_turn(name, self._setup)).utterance
        if isinstance(message, InputText):
            utterance.feed(message.text)
        elif message.type == "input.flush":
            utterance.flush()
        else:
            utterance.end()

    async def _configure(self, config: SessionConfig) -> None:
        if self.contexts.writing(None):
            raise InvalidRequestError("Send input.done or input.cancel before a new config.")
        # Repeating a config keeps the voice that the model chose; a clip may have changed.
        if config != self._config or self._setup.conversation.speaker_prompt.clips:
            await self._take_config(config)

    async def _take_config(self, config: SessionConfig) -> None:
        options, is_streamed = config.say_options(self.context, self.caller), config.stream_audio
        rate = self.pipeline.engine.rate
        output = config.output(self.context, ("pcm" if is_streamed else "wav", rate))
        sending = Sending.STREAM if is_streamed else Sending.PIECES
        conversation = await self.set_up(Conversation.open(self.pipeline, self.caller, options))
        buffering = Buffering(config.split_granularity, config.max_buffer_delay_ms)
        self._setup, self._config = Setup(conversation, output, buffering, sending), config

    async def _cancel(self, name: str | None) -> None:
        """With no name, every context is meant."""
        for each in [name] if name is not None else self.contexts.names or [None]:
            await self.messages.send_cancelled(each, await self.contexts.cancel(each))
