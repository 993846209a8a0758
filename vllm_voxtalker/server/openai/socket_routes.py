"""WebSocket /v1/audio/speech/stream. One task reads all the while, and another speaks."""

import asyncio
from collections import deque
from contextlib import suppress
from itertools import count

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import TypeAdapter, ValidationError

from vllm_voxtalker.errors import InvalidRequestError, OverloadedError
from vllm_voxtalker.server.context import Context
from vllm_voxtalker.server.failures import FAILURES, schema_error
from vllm_voxtalker.server.openai.schemas import (
    ClientMessage,
    InputText,
    SessionConfig,
    check_json_size,
)
from vllm_voxtalker.server.openai.socket_sender import Sender, Setup, Turn
from vllm_voxtalker.speech.conversation import Conversation, Utterance
from vllm_voxtalker.speech.options import Sending

router = APIRouter()

MAX_WAITING_UTTERANCES = 256
_MESSAGES: TypeAdapter[ClientMessage] = TypeAdapter(ClientMessage)


@router.websocket("/v1/audio/speech/stream")
async def stream_speech(socket: WebSocket) -> None:
    context = Context.of(socket.scope)
    sender = Sender(socket, context.service.settings.stall_seconds, context.service.encoders)
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            with context.admission.hold():
                await Session(socket, sender, context).run()
        except FAILURES as error:  # only before a valid config
            await sender.send_error(error)
            is_full = isinstance(error, OverloadedError)
            await sender.close(
                status.WS_1013_TRY_AGAIN_LATER if is_full else status.WS_1008_POLICY_VIOLATION
            )


class Session:
    _config: SessionConfig
    _setup: Setup

    def __init__(self, socket: WebSocket, sender: Sender, context: Context) -> None:
        self._socket = socket
        self._sender = sender
        self._context = context
        self._service = context.service
        self._indices = count()
        self._turns: deque[Turn] = deque()  # the first is being said
        self._writing: Turn | None = None  # the last, until it is flushed
        self._is_closing = False
        self._has_work = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        self._config = await self._receive_first_config()
        self._setup = await self._set_up(self._config)
        try:
            async with self._tasks:
                self._speaking = self._tasks.create_task(self._speak())
                while True:
                    try:
                        await self._obey(await self._receive())
                    except FAILURES as error:
                        await self._sender.send_error(error)
        except* WebSocketDisconnect:
            pass

    async def _receive_first_config(self) -> SessionConfig:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._service.settings.stall_seconds):
                if isinstance(message := await self._receive(), SessionConfig):
                    return message
        raise InvalidRequestError("A session must open with session.config.")

    async def _receive(self) -> ClientMessage:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if message.get("text") is None:
            raise InvalidRequestError("Send JSON in text frames, not binary ones.")
        check_json_size(message["text"])
        try:
            return _MESSAGES.validate_json(message["text"])
        except ValidationError as error:
            self._context.collector.refused(len(message["text"]))
            raise schema_error(error.errors(include_input=False)) from None

    async def _obey(self, message: ClientMessage) -> None:
        if message.type == "input.cancel":
            await self._cancel()
        elif self._is_closing:
            raise InvalidRequestError("The session is closing.")
        elif isinstance(message, SessionConfig):
            await self._configure(message)
        elif isinstance(message, InputText):
            waiting = sum(turn.utterance.held for turn in self._turns)
            self._service.check_length(waiting + len(message.text), "text")
            await self._open_turn().utterance.feed(message.text)
        elif message.type == "input.done":
            await self._open_turn().utterance.flush()
            self._writing = None
        else:
            if self._writing is not None:
                await self._writing.utterance.flush()
            self._is_closing = True
            self._has_work.set()

    async def _configure(self, config: SessionConfig) -> None:
        if self._writing is not None:
            raise InvalidRequestError("Send input.done or input.cancel before a new config.")
        # Repeating a config keeps the voice that the model chose; a clip may have changed.
        if config != self._config or self._setup.conversation.casting.clips:
            self._setup = await self._set_up(config)
            self._config = config

    async def _set_up(self, config: SessionConfig) -> Setup:
        self._context.check_model(config.model)
        engine, options = self._service.engine, config.say_options()
        output = config.output(engine.rate, "pcm" if config.stream_audio else "wav", engine.rate)
        casting = await self._service.cast(options)
        sending = Sending.STREAM if config.stream_audio else Sending.PIECES
        return Setup(Conversation(engine, options, casting, sending), output, config.stream_audio)

    def _open_turn(self) -> Turn:
        if self._writing is None:
            if len(self._turns) >= MAX_WAITING_UTTERANCES:
                raise InvalidRequestError(f"{len(self._turns)} utterances are waiting already.")
            utterance = Utterance(
                self._config.split_granularity, self._service.settings.piece_words
            )
            self._writing = Turn(next(self._indices), utterance, self._setup)
            self._turns.append(self._writing)
            self._has_work.set()
        return self._writing

    async def _speak(self) -> None:
        while self._turns or not self._is_closing:
            if self._turns:
                await self._sender.say(self._turns[0])
                self._turns.popleft()
            else:
                self._has_work.clear()
                await self._has_work.wait()
        await self._sender.close(status.WS_1000_NORMAL_CLOSURE)

    async def _cancel(self) -> None:
        self._speaking.cancel()
        await asyncio.wait([self._speaking])
        index = self._turns[0].index if self._turns else None
        self._turns.clear()
        self._writing = None
        await self._sender.send("audio.cancelled", utterance_index=index)
        self._speaking = self._tasks.create_task(self._speak())
