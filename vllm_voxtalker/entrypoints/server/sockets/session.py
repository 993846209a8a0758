"""A socket's life. One task reads all the while, and each context has another that speaks."""

import asyncio
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from fastapi import WebSocket
from starlette.websockets import WebSocketState

from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.entrypoints.server.failures import FAILURES, failure_response
from vllm_voxtalker.entrypoints.server.request_log import caller_of
from vllm_voxtalker.entrypoints.server.sockets.inbox import Inbox
from vllm_voxtalker.entrypoints.server.sockets.outbox import Closing, Outbox
from vllm_voxtalker.errors import (
    DisconnectedError,
    InvalidRequestError,
    LimitError,
    OverloadedError,
    StoppingError,
    StorageError,
)
from vllm_voxtalker.serving.open_requests import STOPPING, Release
from vllm_voxtalker.serving.session.contexts import Contexts
from vllm_voxtalker.serving.session.turn import Messages, Setup, Turn

# When the server begins to stop, a new session's first utterance is probably on its way.
FIRST_UTTERANCE_SECONDS = 2
# For the client to answer our closing frame.
CLOSING_SECONDS = 10

T = TypeVar("T")
# Another API worker may end a request, and can't say so.
_RETRY_SECONDS = 0.1


class SocketSlots:
    """Contexts that speak at once count as that many open requests.

    The socket's own count serves one turn, and any other is counted as a further request.
    Past a limit it waits, as a refusal could fall in mid-utterance.
    """

    def __init__(self, take_another: Callable[[], Release]) -> None:
        self._take_another = take_another
        self._own = asyncio.Lock()
        self._line = asyncio.Lock()  # only the first who waits tries again

    async def take(self) -> Release:
        async with self._line:
            while self._own.locked():
                with suppress(LimitError, OverloadedError):
                    return self._take_another()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        return await self._take_own()
            return await self._take_own()

    async def _take_own(self) -> Release:
        await self._own.acquire()
        return self._own.release


class Session(ABC):
    """A protocol says what its messages mean, and how each of ours is written."""

    messages: Messages
    # Refused as HTTP, so that a proxy tries elsewhere. Other refusals come on the open socket.
    denials: tuple[type[Exception], ...] = (StoppingError, LimitError, StorageError)

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self.context = Context.of(socket.scope)
        self.pipeline, self.caller = self.context.pipeline, caller_of(socket.scope)
        self.inbox, self.outbox = Inbox(socket, self.context), Outbox(socket)
        self._tasks = asyncio.TaskGroup()
        self.contexts = Contexts(self._tasks)
        self._indices = count()
        self._slots = SocketSlots(partial(self.context.open_requests.take, self.caller))
        self.is_closing = self._is_setting_up = False
        # Until it is set, the session may open an utterance even if the server is stopping.
        self._has_begun = asyncio.Event()

    async def open(self) -> None:  # noqa: B027
        """Whatever must come first. A failure here ends the session."""

    @abstractmethod
    async def obey_next(self) -> None:
        """Receive one message. A failure here is reported, and the session goes on."""

    @abstractmethod
    def describe(self, error: Exception, turn: Turn | None = None) -> dict[str, Any]:
        """The message for one of `FAILURES`."""

    def last_words(self, error: Exception) -> list[dict[str, Any]]:
        """The messages for a failure that ends the session."""
        return [self.describe(error)]

    async def serve(self) -> None:
        with suppress(DisconnectedError):
            try:
                async with self.context.open_requests.hold(self.caller):
                    await self._socket.accept()
                    await self._run()
            except FAILURES as error:
                if self._socket.application_state is WebSocketState.CONNECTING:
                    if isinstance(error, self.denials):
                        await self._socket.send_denial_response(failure_response(error))
                        return
                    await self._socket.accept()
                await self._close_with(error)

    async def set_up(self, work: Awaitable[T]) -> T:
        """Work that may take long, as fetching a clip does. It stops if the client leaves."""
        reader, self._is_setting_up = self._tasks.create_task(self.inbox.read_ahead()), True
        try:
            return await work
        finally:
            reader.cancel()
            self._is_setting_up = False

    def check_length(self, text: str, param: str) -> None:
        self.pipeline.check_length(self.contexts.held + len(text), param)

    def begin_turn(self, name: str | None, setup: Setup) -> Turn:
        if self.context.open_requests.stopping.is_set() and self._has_begun.is_set():
            raise StoppingError(STOPPING)
        self._has_begun.set()
        return self._add_turn(name, setup)

    def continue_turn(self, earlier: Turn, setup: Setup) -> Turn:
        """To the client, the two are one."""
        turn = self._add_turn(earlier.context, setup)
        turn.follow(earlier)
        return turn

    def _add_turn(self, name: str | None, setup: Setup) -> Turn:
        turn = Turn(name, next(self._indices), setup, self.messages, self._slots.take)
        self.contexts.add(turn, self._say)
        return turn

    def close_when_said(self) -> None:
        self.is_closing = True
        for turn in self.contexts:
            turn.utterance.end()
        self._tasks.create_task(self._close_when_empty())

    async def _run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self._keep_time())
                self._tasks.create_task(self._drain())
                try:
                    await self.open()
                except FAILURES as error:
                    await self._close_with(error)
                    raise DisconnectedError from None
                while True:
                    if self.pipeline.admission.is_loop_full and not self._is_speaking():
                        await self.inbox.let_gather()
                    try:
                        await self.obey_next()
                    except FAILURES as error:
                        await self.outbox.send_json(self.describe(error))
        except* DisconnectedError as ending:
            traceback.clear_frames(ending.__traceback__)  # a task group's frame holds it in a cycle

    def _is_speaking(self) -> bool:
        return any(turn.sentences for turn in self.contexts)

    async def _say(self, turn: Turn) -> None:
        try:
            await turn.say()
        except FAILURES as error:
            turn.has_failed = True
            await self.outbox.send_json(self.describe(error, turn))
        await turn.finish()

    async def _keep_time(self) -> None:
        """Ends a session that is idle or doesn't read, and contexts that were abandoned."""
        settings = self.pipeline.settings
        most_idle, most_stalled = settings.max_idle_seconds, settings.stall_seconds
        while (stalled := self.outbox.stalled_seconds) < most_stalled:
            if (idle := self._idle_seconds()) >= most_idle:
                await self._close_with(
                    InvalidRequestError(f"The session was idle for {most_idle:g} s, and is closed.")
                )
                break
            until_abandoned = self.contexts.end_abandoned(most_stalled)
            await asyncio.sleep(min(most_idle - idle, most_stalled - stalled, until_abandoned))
        raise DisconnectedError

    def _idle_seconds(self) -> float:
        if self._is_setting_up or any(turn.utterance.is_ended for turn in self.contexts):
            return 0
        return time.monotonic() - max(self.inbox.heard_at, self.outbox.moved_at)

    async def _drain(self) -> None:
        await self.context.open_requests.stopping.wait()
        while not self._has_begun.is_set():
            was_setting_up = self._is_setting_up
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_UTTERANCE_SECONDS):
                    await self._has_begun.wait()
            if not (was_setting_up or self._is_setting_up):
                self._has_begun.set()
        await self._close_when_empty()

    async def _close_when_empty(self) -> None:
        await self.contexts.is_empty.wait()
        await self.outbox.close(Closing.DONE if self.is_closing else Closing.STOPPING)
        await asyncio.sleep(CLOSING_SECONDS)
        raise DisconnectedError

    async def _close_with(self, error: Exception) -> None:
        if isinstance(error, StoppingError):
            code = Closing.STOPPING
        else:
            code = Closing.FULL if isinstance(error, OverloadedError) else Closing.REFUSED
        seconds = self.pipeline.settings.stall_seconds
        await self.outbox.close_with(self.last_words(error), code, seconds)
