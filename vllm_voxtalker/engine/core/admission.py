"""The scheduler's gate: which waiting takes may start, so that every stream stays ahead of its
player. It learns how much work fits in a step from the steps that ran."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from vllm_voxtalker.engine.shared.scheduling import PATCH_WORK, Urgency

# The weights need only be rough, as the estimate corrects itself near the limit, where it matters.
PROMPT_TOKEN_WORK = 1 / 3
CALL_OVERHEAD = 4  # reading the DiT's weights, however few rows there are
# Two outputs can arrive together after a hitch, so no single step's time is trusted.
WINDOW_STEPS = 4
SMOOTHING = 0.25

# A stream's later pieces may pass the capacity by this factor, which new requests leave to them.
CONTINUING_ALLOWANCE = 1.15
# After this long with only background work, a step may take any time.
QUIET_SECONDS = 60.0
# However many new requests there are, overdue background work gets this share of the requests.
BACKGROUND_SHARE = 0.1
# A client that plays faster shortens every step, up to this factor.
MOST_SPEED = 2.0


def step_work(dit_calls: Collection[int], prompt_tokens: int = 0) -> float:
    """For a step whose requests each need so many calls."""
    rows = sum(dit_calls) + PATCH_WORK * len(dit_calls)
    return rows + CALL_OVERHEAD * max(dit_calls, default=0) + PROMPT_TOKEN_WORK * prompt_tokens


class _Throughput:
    def __init__(self) -> None:
        self.work_per_second = 0.0
        self._steps: deque[tuple[float, float]] = deque(maxlen=WINDOW_STEPS)

    def record(self, work: float, seconds: float, allowed_seconds: float) -> None:
        self._steps.append((work, seconds))
        if len(self._steps) < WINDOW_STEPS:
            return
        work, seconds = (sum(column) / WINDOW_STEPS for column in zip(*self._steps, strict=True))
        # Part of a step's time is fixed, so from a short step the rate is too low, never too high.
        if 2 * seconds < allowed_seconds or not self.work_per_second:
            self.work_per_second = max(self.work_per_second, work / seconds)
        else:
            self.work_per_second += SMOOTHING * (work / seconds - self.work_per_second)


@dataclass(slots=True)
class Ticket:
    urgency: Urgency
    dit_calls: int
    prompt_tokens: int
    arrived: float
    speed: float = 1.0
    has_started: bool = False
    is_alone: bool = False


class StepAdmission:
    """Requests are known by their ids. `tickets` has all that are running or waiting."""

    def __init__(self, step_seconds: float, wait_seconds: float) -> None:
        self.tickets: dict[str, Ticket] = {}
        self._throughput = _Throughput()
        self._step_seconds = step_seconds
        self._wait_seconds = wait_seconds
        self._latest_seconds = step_seconds  # that a step was allowed
        self._awaited_until = self._step_began = float("-inf")
        # What shared steps have left of their allowance, for the steps of requests that are alone.
        self.spare_seconds = 0.0

    @property
    def capacity(self) -> tuple[float, float]:
        """The work that fits in a step, and in a second."""
        rate = self._throughput.work_per_second
        return rate * self._latest_seconds, rate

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
        allowed = self._latest_seconds = self._allowed_seconds(tickets)
        work = step_work([t.dit_calls for t in tickets], sum(tokens.values()) - len(tokens))
        self._throughput.record(work, seconds, allowed)
        left = allowed
        if any(ticket.urgency != Urgency.BACKGROUND for ticket in tickets):
            self._awaited_until = now + QUIET_SECONDS
            left = max(0, CONTINUING_ALLOWANCE * allowed - seconds)
        self.spare_seconds = min(self.spare_seconds, 0) + left

    def how_many_start(
        self, running: Iterable[str], waiting: Iterable[str], now: float
    ) -> int | None:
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
            # The first one's prompt is free, or a long prompt might never start.
            work += PROMPT_TOKEN_WORK * ticket.prompt_tokens if count else 0
            is_heard = ticket.urgency == Urgency.CONTINUING or ticket.has_started
            seconds = min(seconds, self._allowed_seconds([ticket]))
            limit = (
                self._throughput.work_per_second
                * seconds
                * (CONTINUING_ALLOWANCE if is_heard else 1)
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
                elif ticket.urgency.is_opening and not ticket.has_started:
                    refused.append(id_)
        return refused, late[: background <= BACKGROUND_SHARE * len(running)]

    def _allowed_seconds(self, tickets: Iterable[Ticket]) -> float:
        return self._step_seconds / min(MOST_SPEED, max((t.speed for t in tickets), default=1))
