"""How full the engines are, as the gate sees them."""

import math
from collections.abc import Container, Iterator
from contextlib import contextmanager

from vllm_voxtalker.engine.shared.scheduling import EngineCapacity, Urgency
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.request import Request, Sending

# Batches, and pieces that nobody waits for yet, leave this much of the GPU to new requests.
SPARE_LOAD = 0.5


class GpuLoad:
    """The takes that all API workers have in the engines, beside what the engines say fits."""

    def __init__(self, numbers: SharedNumbers, slots: int, engines: int) -> None:
        """`slots` are each engine's, until one has reported."""
        self._slots, self._work_in_a_step, self._work_per_second = self._capacity = [
            numbers[name] for name in EngineCapacity._fields
        ]
        self._numbers, self._asked_slots, self._engines = numbers, slots, engines
        self._live, self._live_work, self._done = (numbers[n] for n in ("live", "work", "done"))
        self._background, self._batched = numbers["background"], numbers["batched"]
        self._takes: dict[str, tuple[Request, bool]] = {}

    @property
    def slots(self) -> int:
        return int(self._slots.total or self._asked_slots) * self._engines

    @property
    def takes(self) -> float:
        return self._live.total + self._background.total

    @property
    def done(self) -> float:
        """The work since the start."""
        return self._done.total

    @property
    def work_per_second(self) -> float:
        return self._work_per_second.total * self._engines or math.inf

    def live(self, starting: int = 0) -> float:
        """Background work doesn't count, as the scheduler serves it last."""
        work = self._work_in_a_step.total * self._engines or math.inf
        return max((self._live.total + starting) / self.slots, self._live_work.total / work)

    def background(self, starting: int, is_batch: bool) -> float:
        """The engine gets no more than it could run, so that the gate chooses whose goes next."""
        batched = (self._batched.total + starting) / max(1, int(SPARE_LOAD * self.slots))
        return max((self._background.total + starting) / self.slots, batched * is_batch)

    def share(self, tenant: str | None) -> float:
        """Of the work that is in the engines."""
        if tenant is None:
            return 0
        return self._numbers[f"work-{tenant}"].total / (self._numbers["tenants-work"].total or 1)

    @property
    def has_spare(self) -> bool:
        return self.live() + self._background.total / self.slots < SPARE_LOAD

    @contextmanager
    def running(self, take_id: str, request: Request, urgency: Urgency) -> Iterator[None]:
        self._takes[take_id] = take = request, urgency is Urgency.BACKGROUND
        self._count(*take, 1)
        try:
            yield
        finally:
            self._forget(take_id)

    def note(self, work: int, capacity: EngineCapacity | None) -> None:
        """Told of each chunk."""
        self._done.add(work)
        for number, value in zip(self._capacity, capacity or (), strict=False):
            number.set(value)

    def keep_only(self, unfinished: Container[str]) -> None:
        """A client that has stopped reading keeps its take open after the engine has made it."""
        for take_id in [each for each in self._takes if each not in unfinished]:
            self._forget(take_id)

    def _forget(self, take_id: str) -> None:
        if take := self._takes.pop(take_id, None):
            self._count(*take, -1)

    def _count(self, request: Request, is_background: bool, sign: int) -> None:
        if tenant := request.caller.tenant_id:
            self._numbers[f"work-{tenant}"].add(sign * request.work)
            self._numbers["tenants-work"].add(sign * request.work)
        if is_background:
            self._background.add(sign)
            self._batched.add(sign * (request.sending is Sending.BATCH))
        else:
            self._live.add(sign)
            self._live_work.add(sign * request.work)
