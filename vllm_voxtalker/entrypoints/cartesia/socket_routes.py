"""WebSocket /cartesia/tts/websocket."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

from cachetools import FIFOCache
from fastapi import APIRouter, WebSocket
from pydantic import BaseModel, ValidationError

from vllm_voxtalker.engine.front.app import CARTESIA
from vllm_voxtalker.entrypoints.cartesia import messages
from vllm_voxtalker.entrypoints.cartesia.schemas import Envelope, Input, Manner
from vllm_voxtalker.entrypoints.server.failures import FAILURES, report, schema_error
from vllm_voxtalker.entrypoints.server.sockets.outbox import Outbox
from vllm_voxtalker.entrypoints.server.sockets.session import Session
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.hearing.timing import Timestamps
from vllm_voxtalker.serving.session.contexts import MAX_WAITING_UTTERANCES
from vllm_voxtalker.serving.session.conversation import Conversation
from vllm_voxtalker.serving.session.turn import Setup, Turn
from vllm_voxtalker.serving.session.utterance import Buffering

router = APIRouter(prefix=CARTESIA)

Fields = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)


@router.websocket("/tts/websocket")
async def stream_speech(socket: WebSocket) -> None:
    await CartesiaSession(socket).serve()


class CartesiaSession(Session):
    """Nothing follows a context's error or cancel: the SDK would give it to another context.

    But LiveKit's Node plugin takes a 4xx for a warning, and waits for `done`. It heeds none until
    it has ended the context itself.
    """

    denials = (*Session.denials, OverloadedError)

    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket)
        self._needs_done = _is_livekit(socket.headers)
        self.messages = _Messages(self.outbox, self._needs_done)
        self._latest: tuple[Manner, Setup] | None = None
        # The fields of a context's first message, and those of its latest.
        self._fields: WeakKeyDictionary[Turn, tuple[Fields, Fields]] = WeakKeyDictionary()
        # Contexts that were refused, and whose client may still be writing to them.
        self._refused: FIFOCache[str, None] = FIFOCache(MAX_WAITING_UTTERANCES)

    async def obey_next(self) -> None:
        envelope = await self.inbox.receive(Envelope.model_validate_json, depth=0)
        name, fields = envelope.context_id, envelope.model_extra or {}
        name = str(uuid4()) if name is None else name
        try:
            message = _checked(Input, fields)
            if message.cancel:
                await self.contexts.cancel(name)
            elif name not in self._refused:
                await self._write(name, message)
        except FAILURES as error:
            await self.contexts.cancel(name)
            self._refused[name] = None
            await self.outbox.send_json(self.describe(error) | {"context_id": name})
        if name in self._refused and fields.get("continue") is not True:
            del self._refused[name]
            if self._needs_done:
                await self.outbox.send_json(messages.done(name))

    def describe(self, error: Exception, turn: Turn | None = None) -> dict[str, Any]:
        return messages.error(
            turn.context if turn else None, report(error, self.caller), self.caller
        )

    def last_words(self, error: Exception) -> list[dict[str, Any]]:
        """Clients skip a message that names no context of theirs."""
        names = dict.fromkeys(turn.context for turn in self.contexts if not turn.has_failed)
        failure = report(error, self.caller)
        return [messages.error(name, failure, self.caller) for name in names or [None]]

    async def _write(self, name: str, message: Input) -> None:
        fields = message.model_extra or {}
        self.check_length(message.transcript + " " * message.flush, "transcript")
        if (turn := self.contexts.writing(name)) is None:
            turn = self.begin_turn(name, await self._setup_for(_checked(Manner, fields)))
            self._fields[turn] = fields, fields
        elif message.transcript.strip():  # the SDK ends a context with a voice of its own choice
            turn = self._turn_for(turn, fields)
        turn.utterance.feed(message.transcript)
        if message.flush:
            turn.utterance.flush()
        if not message.continues:
            turn.utterance.end()

    def _turn_for(self, turn: Turn, fields: Fields) -> Turn:
        """Words at another speed or volume go on in a turn of their own."""
        opening, latest = self._fields[turn]
        if fields == latest:
            return turn
        given = {name: value for name, value in fields.items() if value is not None}
        manner = _checked(Manner, opening | given)
        manner.check_same_speaker(_checked(Manner, opening), self.context, self.caller)
        wanted = manner.output(self.pipeline.engine)
        output = turn.setup.output._replace(speed=wanted.speed, volume=wanted.volume)
        if output != turn.setup.output:
            turn = self.continue_turn(turn, replace(turn.setup, output=output))
        self._fields[turn] = opening, fields
        return turn

    async def _setup_for(self, manner: Manner) -> Setup:
        """Repeating a manner keeps the voice that the model chose; a clip may have changed."""
        if self._latest and self._latest[0] == manner:
            setup = self._latest[1]
            if not setup.conversation.speaker_prompt.clips:
                return setup
        output = manner.output(self.pipeline.engine)
        options = manner.say_options(self.context, self.caller)
        conversation = await self.set_up(Conversation.open(self.pipeline, self.caller, options))
        setup = Setup(conversation, output, Buffering(max_delay_ms=manner.max_buffer_delay_ms))
        self._latest = manner, setup
        return setup


class _Messages:
    def __init__(self, outbox: Outbox, needs_done: bool) -> None:
        self._send, self._needs_done = outbox.send_json, needs_done
        self._since = time.monotonic()

    async def open_sentence(self, turn: Turn, text: str) -> None:
        self._since = time.monotonic()

    async def send_audio(self, turn: Turn, data: bytes) -> None:
        chunk, self._since = messages.chunk(turn.context, data, self._since), time.monotonic()
        await self._send(chunk | {"flush_id": turn.flushes_before + turn.flushes + 1})

    async def close_sentence(self, turn: Turn, size: int, finish_reason: str | None) -> None:
        """The protocol has no sentences."""

    async def send_flushed(self, turn: Turn) -> None:
        if not turn.has_failed:
            await self._send(messages.flush_done(turn.context, turn.flushes_before + turn.flushes))

    async def send_times(self, turn: Turn, timestamps: Timestamps) -> None:
        await self._send(messages.timestamps(turn.context, timestamps, turn.seconds_before))

    async def send_done(self, turn: Turn) -> None:
        if not turn.is_continued and (self._needs_done or not turn.has_failed):
            await self._send(messages.done(turn.context))


def _is_livekit(headers: Mapping[str, str]) -> bool:
    """Its Node plugin sends no User-Agent. Cartesia's SDKs send one, and no X-API-Key."""
    return "x-api-key" in headers and "livekit" in headers.get("user-agent", "livekit").lower()


def _checked(model: type[Model], fields: Fields) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise schema_error(error.errors(include_input=False), depth=0) from None
