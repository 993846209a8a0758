"""WebSocket /v1/audio/speech/stream: what its clients' messages mean."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, WebSocket
from pydantic import TypeAdapter

from vllm_voxtalker.entrypoints.openai.schemas import (
    ClientMessage,
    Close,
    Command,
    InputText,
    SessionConfig,
)
from vllm_voxtalker.entrypoints.openai.socket_messages import SpeechMessages, about
from vllm_voxtalker.entrypoints.server.failures import FAILURES, report
from vllm_voxtalker.entrypoints.server.sockets.session import Session
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.request import Sending
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.turn import Setup, Turn
from vllm_voxtalker.serving.session.utterance import Buffering

router = APIRouter()

_MESSAGES: TypeAdapter[ClientMessage] = TypeAdapter(ClientMessage)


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

    async def send_done(self, turn: Turn) -> None:
        await self.messages.send_done(turn)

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
