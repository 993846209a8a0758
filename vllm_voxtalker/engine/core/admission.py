"""Which waiting requests may start, so that every stream stays ahead of its listener."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from vllm_voxtalker.engine.core.capacity import (
    CALL_OVERHEAD,
    PATCH_WORK,
    PROMPT_TOKEN_WORK,
    Capacity,
    step_work,
)
from vllm_voxtalker.engine.shared.urgency import Urgency

# A stream's later pieces may pass the capacity by this factor, which newcomers leave to them.
CONTINUING_ALLOWANCE = 1.15
# After this long with only background work, a step may take any time.
QUIET_SECONDS = 60.0
# However many newcomers there are, overdue background work gets this share of the requests.
BACKGROUND_SHARE = 0.1
# A listener who plays faster shortens every step, up to this factor.
MOST_SPEED = 2.0


@dataclass(slots=True)
class Ticket:
    urgency: Urgency
    dit_calls: int
    prompt_tokens: int
    arrived: float
    speed: float = 1.0
    has_started: bool = False
    is_alone: bool = False


class Admission:
    """Requests are known by their ids. `tickets` has all that are running or waiting."""

    def __init__(self, step_seconds: float, wait_seconds: float) -> None:
        self.tickets: dict[str, Ticket] = {}
        self._capacity = Capacity()
        self._step_seconds = step_seconds
        self._wait_seconds = wait_seconds
        self._awaited_until = self._step_began = float("-inf")
        # What shared steps have left of their allowance, for the steps of requests that are alone.
        self.spare_seconds = 0.0

    def is_awaited(self, now: float) -> bool:
        """Whether any work but background work has been seen of late."""
        return now < self._awaited_until

    def begin_step(self, now: float) -> None:
        """Only needed after idleness: otherwise a step begins as the one before it ends."""
        self._step_began = now

    def end_step(self, tokens: Mapping[str, int], now: float) -> None:
        """`tokens` has the count that each request of the step had in it."""
        tickets = [ticket for id_ in tokens if (ticket := self.tickets.get(id_))]
        seconds, self._step_began = now - self._step_began, now
        if not tickets:
            return
        if tickets[0].is_alone:
            self.spare_seconds = max(self.spare_seconds - seconds, -self._step_seconds)
            return
        allowed = self._allowed_seconds(tickets)
        work = step_work([t.dit_calls for t in tickets], sum(tokens.values()) - len(tokens))
        self._capacity.record(work, seconds, allowed)
        left = allowed
        if any(ticket.urgency != Urgency.BACKGROUND for ticket in tickets):
            self._awaited_until = now + QUIET_SECONDS
            left = max(0, CONTINUING_ALLOWANCE * allowed - seconds)
        self.spare_seconds = min(self.spare_seconds, 0) + left

    def room(self, running: Iterable[str], waiting: Iterable[str], now: float) -> int | None:
        """How many may start from the head of `waiting`, or None for any number."""
        queue = (self.tickets[id_] for id_ in waiting)
        if (head := next(queue, None)) is None:
            return 0
        if head.urgency != Urgency.BACKGROUND:
            self._awaited_until = now + QUIET_SECONDS
        elif not self.is_awaited(now):
            return None
        tickets = [ticket for id_ in running if not (ticket := self.tickets[id_]).is_alone]
        calls, seconds = [ticket.dit_calls for ticket in tickets], self._allowed_seconds(tickets)
        work, most_calls, count = step_work(calls), max(calls, default=0), 0
        for ticket in chain([head], queue):
            work += ticket.dit_calls + PATCH_WORK
            work += CALL_OVERHEAD * max(0, ticket.dit_calls - most_calls)
            most_calls = max(most_calls, ticket.dit_calls)
            # The first one's prompt is free, or a long prompt might never find room.
            work += PROMPT_TOKEN_WORK * ticket.prompt_tokens if count else 0
            is_heard = ticket.urgency == Urgency.CONTINUING or ticket.has_started
            seconds = min(seconds, self._allowed_seconds([ticket]))
            limit = (
                self._capacity.work_per_second * seconds * (CONTINUING_ALLOWANCE if is_heard else 1)
            )
            if work > limit and (calls or count):
                break
            count += 1
        return count

    def overdue(self, running: Collection[str], now: float) -> tuple[list[str], list[str]]:
        """Of those that have waited too long: whom to refuse, and whom to put first."""
        refused, late, background = [], [], 0
        for id_, ticket in self.tickets.items():
            if id_ in running:
                background += ticket.urgency == Urgency.BACKGROUND
            elif now - ticket.arrived > self._wait_seconds:
                if ticket.urgency == Urgency.BACKGROUND:
                    late.append(id_)
                elif ticket.urgency.is_newcomer and not ticket.has_started:
                    refused.append(id_)
        return refused, late[: background <= BACKGROUND_SHARE * len(running)]

    def _allowed_seconds(self, tickets: Iterable[Ticket]) -> float:
        return self._step_seconds / min(MOST_SPEED, max((t.speed for t in tickets), default=1))
