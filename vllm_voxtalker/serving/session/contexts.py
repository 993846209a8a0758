"""One client's contexts. Each says its turns in order, and all speak at once."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.session.turn import Turn

MAX_WAITING_UTTERANCES = 256

Say = Callable[[Turn], Awaitable[None]]


@dataclass
class _Context:
    turns: deque[Turn]  # the first is being said
    task: "asyncio.Task[None]"


class Contexts:
    """A context lasts for as long as it has turns. None names the one that needs no name.

    Attributes:
        is_empty: Set while there is no turn.
    """

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._contexts: dict[str | None, _Context] = {}
        self.is_empty = asyncio.Event()
        self.is_empty.set()

    def __iter__(self) -> Iterator[Turn]:
        return (turn for context in self._contexts.values() for turn in context.turns)

    @property
    def names(self) -> list[str | None]:
        return list(self._contexts)

    @property
    def held(self) -> int:
        """How many characters wait to be said."""
        return sum(turn.utterance.held for turn in self)

    def writing(self, name: str | None) -> Turn | None:
        """The context's last turn, if that takes more text."""
        context = self._contexts.get(name)
        return context.turns[-1] if context and not context.turns[-1].utterance.is_ended else None

    def add(self, turn: Turn, say: Say) -> None:
        waiting = sum(len(context.turns) for context in self._contexts.values())
        if waiting >= MAX_WAITING_UTTERANCES:
            raise InvalidRequestError(f"{waiting} utterances are waiting already.")
        if context := self._contexts.get(turn.context):
            context.turns.append(turn)
        else:
            turns = deque([turn])
            self._contexts[turn.context] = _Context(
                turns, self._tasks.create_task(self._run(turns, say))
            )
            self.is_empty.clear()

    def end_abandoned(self, seconds: float) -> float:
        """Some clients just stop writing to a named context, and would use up the socket.

        Returns how long it is at least until another is due.
        """
        soonest, now = seconds, time.monotonic()
        for turn in self:
            if turn.context is None or turn.utterance.is_ended:
                continue
            if (left := turn.utterance.fed_at + seconds - now) <= 0:
                turn.utterance.end()
            else:
                soonest = min(soonest, left)
        return soonest

    async def cancel(self, name: str | None) -> Turn | None:
        """Returns the turn that was being said, once nothing more of the context can be sent."""
        if (context := self._contexts.get(name)) is None:
            return None
        turn = context.turns[0]
        context.task.cancel()
        await asyncio.wait([context.task])
        self._forget(name)
        return turn

    async def _run(self, turns: deque[Turn], say: Say) -> None:
        while True:
            await say(turns[0])
            if len(turns) == 1:
                return self._forget(turns[0].context)
            turns.popleft()

    def _forget(self, name: str | None) -> None:
        self._contexts.pop(name, None)
        if not self._contexts:
            self.is_empty.set()
