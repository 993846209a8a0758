"""Limits on what is open at once, over all API workers. They are checks: nobody queues here."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from vllm_voxtalker.allocator import collect_while_idle
from vllm_voxtalker.errors import LimitError, OverloadedError, StoppingError
from vllm_voxtalker.serving.admission import TENANTS_RESERVE
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings

# All open requests together may hold this many bodies of the greatest size, for each engine.
_LARGEST_BODIES = 32
# A client may start its next request before the server has seen the end of its last one. The wait
# also slows a client that ignores Retry-After.
_GRACE_SECONDS = 0.1
_FULL = "The server is full. Try again soon, or on another replica."
STOPPING = "The server is stopping. Try again soon, or on another replica."
_CUT_OFF = "The server stopped before this request was finished. Send it again."

Release = Callable[[], None]


class OpenRequests:
    """HTTP requests and sockets, whether or not they speak.

    Attributes:
        stopping: Once it is set, nothing more is let in.
        idle: Set while this worker has nothing open.
    """

    def __init__(self, settings: Settings, numbers: SharedNumbers, engines: int = 1) -> None:
        is_given = "max_open_requests" in settings.model_fields_set
        self._most = {
            "open": settings.max_open_requests * (1 if is_given else engines),
            "bytes": _LARGEST_BODIES * settings.max_body_bytes * engines,
        }
        self._numbers = numbers
        self._tasks: dict[object, asyncio.Task[object]] = {}
        self.stopping = asyncio.Event()
        self.idle = asyncio.Event()
        self.idle.set()

    def __len__(self) -> int:
        """This worker's."""
        return len(self._tasks)

    @property
    def total(self) -> int:
        return int(self._numbers["open"].total)

    @asynccontextmanager
    async def hold(self, caller: Caller) -> AsyncIterator[Callable[[int], None]]:
        """Around this task's request. Yields a function to call as its body's bytes arrive."""
        tenant, held = caller.tenant_id, 0

        def take_bytes(count: int) -> None:
            nonlocal held
            self._take("bytes", tenant, count, "body_bytes")
            held += count

        try:
            release = self._enter(caller)
        except LimitError:
            await asyncio.sleep(_GRACE_SECONDS)
            release = self._enter(caller)
        self._tasks[release] = _this_task()
        self.idle.clear()
        try:
            with cut_off_as_error():
                yield take_bytes
        finally:
            del self._tasks[release]
            release()
            if held:
                self._add("bytes", tenant, -held)
            if not self._tasks:
                self.idle.set()
                collect_while_idle()

    def take(self, caller: Caller) -> Release:
        """Count one more for the caller. A tenant with no limit is counted too: it may get one."""
        tenant = caller.tenant_id
        own = self._take("open", tenant, 1, "open_requests")
        if caller.tenant and (limit := caller.tenant.max_open_requests) is not None and own > limit:
            self._add("open", tenant, -1)
            raise LimitError(
                f"The limit of {limit} open requests is reached. Try again when one has ended."
            )
        return lambda: self._add("open", tenant, -1)

    def cut_off(self) -> None:
        """End every open request with a `StoppingError`, whatever it is waiting for."""
        for task in self._tasks.values():
            task.cancel(_CUT_OFF)

    def _enter(self, caller: Caller) -> Release:
        if self.stopping.is_set():
            raise StoppingError(STOPPING)
        return self.take(caller)

    def _take(self, what: str, tenant: str | None, amount: int, cause: str) -> float:
        """Returns the tenant's own total. It adds before it sums, so two workers that race for
        the last of something may both fail, but can't both get it."""
        self._add(what, tenant, amount)
        own = self._numbers[f"{what}-{tenant}"].total if tenant else 0
        reserved = TENANTS_RESERVE * max(0, own - amount)  # so that no tenant can take it all
        if self._numbers[what].total + int(reserved) > self._most[what]:
            self._add(what, tenant, -amount)
            raise OverloadedError(_FULL, cause)
        return own

    def _add(self, what: str, tenant: str | None, amount: int) -> None:
        names = [f"{what}-{tenant}", what] if tenant else [what]
        for number in [self._numbers[name] for name in names]:  # making one may fail
            number.add(amount)


@contextmanager
def cut_off_as_error() -> Iterator[None]:
    """Where `OpenRequests.cut_off` becomes an error, for code with its own way to report one."""
    try:
        yield
    except asyncio.CancelledError as cancel:
        if _CUT_OFF not in cancel.args:
            raise
        _this_task().uncancel()
        raise StoppingError(_CUT_OFF) from None


def _this_task() -> asyncio.Task[object]:
    task = asyncio.current_task()
    assert task is not None
    return task
