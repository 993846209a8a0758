"""Gives a request that asks to be `alone` steps of its own, between those that the others share.

A step's rounding depends on its size, and the model's quantiser amplifies that. Only a request
that shares no step makes the same samples whatever else is running.
"""

from collections import deque
from collections.abc import Callable

from vllm.v1.request import Request, RequestStatus

from vllm_voxtalker.engine.shared.scheduling import Urgency

# Ahead of all others: it heads the waiting queue, and none of them can have it preempted.
_PRIORITY = Urgency.CONTINUING.priority - 1


class Solos:
    """Each has at most one step between two shared steps."""

    def __init__(self) -> None:
        self.requests: dict[str, Request] = {}
        self._turns: deque[Request] = deque()

    def add(self, request: Request) -> None:
        request.priority = _PRIORITY
        self.requests[request.request_id] = request
        self._turns.appendleft(request)  # no other request starts until it has

    def count_running(self) -> int:
        return sum(request.status == RequestStatus.RUNNING for request in self.requests.values())

    def next(self, can_step: Callable[[Request], bool], others_wait: bool) -> Request | None:
        """Whose step this is, or None for a shared one."""
        if not others_wait:
            self._turns = deque(filter(can_step, self._turns)) or deque(self.requests.values())
        while self._turns:
            if can_step(request := self._turns.popleft()):
                return request
        self._turns.extend(self.requests.values())
        return None
