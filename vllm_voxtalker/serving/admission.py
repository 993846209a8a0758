"""The API process's one gate: which new request may start, and how full the server is.

A request starts while the event loop, the GPU and, if it needs them, the encoders are all below
a load of 1. Otherwise it waits here, where it costs next to nothing, until its deadline.
"""

import asyncio
import math
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Container, Coroutine, Iterable
from contextlib import asynccontextmanager
from enum import Enum, auto
from typing import Any, TypeVar

from vllm_voxtalker.allocator import pace_collections
from vllm_voxtalker.engine.shared.scheduling import GPU_FULL
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.gpu_load import SPARE_LOAD, GpuLoad
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.request import Request, Sending
from vllm_voxtalker.workers.encoders.pool import EncoderPool

# Audio needs several passes of the event loop to get out. So only this many requests start in one
# pass, and none after a pass this long: the loop's time goes to open streams first.
STARTS_IN_A_PASS = 4
LONGEST_PASS_SECONDS = 0.015
# A few passes this long would outlast a stream's first patch. Garbage collections cause them.
UNSTEADY_PASS_SECONDS = 0.06
_UNSTEADY_SECONDS = 5  # after the last such pass
# Another worker may free capacity, and can't say so.
POLL_SECONDS = 0.002
# A tenant that has all of the running work leaves this much of the capacity to the others, and one
# that has half of it leaves half as much. So whoever has less always finds capacity first.
TENANTS_RESERVE = 1 / 8
# While the loop is full, a tenant with this many waiting has its further requests shed.
ENOUGH_WAITING = 16
_FULL_SECONDS = 1  # after the last such refusal
SHED_SECONDS = 0.1  # or a client that ignores Retry-After would fill the loop with refusals
# While the loop is full, an LLM's fragments wait this long: together they cost far less to read.
GATHER_SECONDS = 0.5
# A wait this long means a full server, whatever the other measures say.
FULL_WAIT_SECONDS = 0.1

_REFUSALS = {
    "gpu": GPU_FULL,
    "encoders": "The server's audio encoders are full. Try again soon, or ask for pcm or wav at "
    "speed 1.",
    "event_loop": "The server can relay no more streams in time. Try again soon, or on another "
    "replica.",
}

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Needs(Enum):
    GPU = auto()
    GPU_AND_ENCODER = auto()
    BACKGROUND_SLOT = auto()
    BATCH_SLOT = auto()


_LIVE = _Needs.GPU, _Needs.GPU_AND_ENCODER  # those that have a deadline
_QueueKey = tuple[str | None, _Needs]  # a tenant, and what its requests wait for
# The cause of a refusal, if any. An exception in it would form a cycle with the waiter's frame.
_Answer = asyncio.Future[str | None]


class _Queue:
    """First in, first out, until one has waited in vain. That shows that not all can be served,
    so for a while the newest go first: they are in time, and a backlog costs them nothing."""

    def __init__(self) -> None:
        self.waiting: OrderedDict[_Answer, float] = OrderedDict()  # each since when
        self.newest_first_until = -math.inf
        self._bars: dict[str, float] = {}  # each resource's share of about the last second
        self._barred_at = time.monotonic()

    @property
    def oldest(self) -> float:
        return next(iter(self.waiting.values()))

    @property
    def cause(self) -> str:
        """What has held it up longest of late. If nothing has, the loop has yet to look at it."""
        return max(self._bars, key=self._bars.__getitem__, default="event_loop")

    def note(self, bar: str, now: float) -> None:
        """By time, as a count would favour the GPU: a loop that is late looks far less often."""
        kept, self._barred_at = math.exp(self._barred_at - now), now
        self._bars = {each: kept * share for each, share in self._bars.items()}
        self._bars[bar] = self._bars.get(bar, 0) + 1 - kept


class Admission:
    def __init__(
        self,
        gpu: GpuLoad,
        encoders: EncoderPool,
        numbers: SharedNumbers,
        wait_seconds: float,
        is_real_time: bool = True,
        most_queued: int | None = None,
    ) -> None:
        """An engine that is not `is_real_time` is waited for without limit. `most_queued` is
        vLLM's --max-num-queued-reqs."""
        self.gpu, self._encoders, self._numbers = gpu, encoders, numbers
        self._wait_seconds, self._is_real_time = wait_seconds, is_real_time
        self._most_queued = most_queued or math.inf
        self._queues: dict[_QueueKey, _Queue] = {}
        self._started = 0  # in this pass of the loop
        self._is_loop_late = self._is_due = False
        self._loop_full_until = self._loop_unsteady_until = -math.inf
        self._readers = asyncio.Semaphore(4 * STARTS_IN_A_PASS)  # each holds it for two passes

    @property
    def is_loop_full(self) -> bool:
        """Whether, of late, more requests have come than the event loop could start in time."""
        return time.monotonic() < self._loop_full_until

    @property
    def is_loop_unsteady(self) -> bool:
        """A full loop counts too, until `watch` has had the garbage collected that it put off."""
        return time.monotonic() < max(self._loop_unsteady_until, self._loop_full_until + 1)

    @property
    def is_crowded(self) -> bool:
        return bool(self._queues) or self.is_loop_full

    async def before_reading(
        self, tenant: str | None, may_shed: bool = True, delay: float = SHED_SECONDS
    ) -> None:
        """In a crowd. Reading a request costs half as much as serving it, so only a few are read
        in a pass. If the loop is full and has enough to choose from, this refuses after `delay`."""
        if not (may_shed and self._has_enough(tenant)):
            async with self._readers:
                await asyncio.sleep(0)
        if may_shed and self._has_enough(tenant):
            # Even if the queue now waits for the GPU: reading all again would stall open streams.
            self._stay_full(delay + _FULL_SECONDS)
            cause = max(self._live_queues(tenant), key=lambda queue: len(queue.waiting)).cause
            await asyncio.sleep(delay)
            raise OverloadedError(_REFUSALS[cause], cause)

    async def before_utterance(self, tenant: str | None) -> None:
        """The same for a socket, once its first sentence has had time to come. Asked any sooner,
        the gate would let hundreds by before one of them joined the queue.

        Each try costs the loop all of its fragments, so a refusal waits for the usual deadline.
        """
        if self.is_loop_full:
            await asyncio.sleep(GATHER_SECONDS)
            await self.before_reading(tenant, delay=max(0, self._wait_seconds - GATHER_SECONDS))

    def _stay_full(self, seconds: float) -> None:
        self._loop_full_until = max(self._loop_full_until, time.monotonic() + seconds)

    def _has_enough(self, tenant: str | None) -> bool:
        waiting = (len(queue.waiting) for queue in self._live_queues(tenant))
        return self.is_loop_full and sum(waiting) >= ENOUGH_WAITING

    def _live_queues(self, tenant: str | None) -> list[_Queue]:
        return [queue for needs in _LIVE if (queue := self._queues.get((tenant, needs)))]

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[None]:
        """Around all of a request's work. Raises `OverloadedError` at its deadline.

        A batch's item starts at once, and each of its takes waits in `background_slot`.
        """
        with series().live.track_inprogress():
            if request.sending is not Sending.BATCH:
                needs = _Needs.GPU if request.output.is_cheap else _Needs.GPU_AND_ENCODER
                request.waited = await self._wait((request.caller.tenant_id, needs))
                self._encoders.expect(request, request.output)
            try:
                yield
            finally:
                self._encoders.stop_expecting(request)

    async def run_batch(
        self,
        tenant: str | None,
        say: Callable[[Item], Coroutine[Any, Any, Result]],
        items: Iterable[Item],
    ) -> list[Result]:
        """A tenant's batches have equal shares of items under way, and at least one each."""
        tasks: list[asyncio.Task[Result]] = []
        under_way: set[asyncio.Task[Result]] = set()
        (batches := self._numbers[f"batches-{tenant}"]).add(1)
        try:
            async with asyncio.TaskGroup() as group:
                for item in items:
                    while len(under_way) >= max(1, SPARE_LOAD * self.gpu.slots // batches.total):
                        _, under_way = await asyncio.wait(
                            under_way, return_when=asyncio.FIRST_COMPLETED
                        )
                    tasks.append(group.create_task(say(item)))
                    under_way.add(tasks[-1])
                    await asyncio.sleep(0)  # or all would be prepared in one pass of the loop
        finally:
            batches.add(-1)
        return [task.result() for task in tasks]

    async def background_slot(self, request: Request) -> None:
        """For a take that no player waits for. It has no deadline.

        Only a take holds a slot, so an item that is long, or waits for its clip, blocks nobody.
        """
        needs = _Needs.BATCH_SLOT if request.sending is Sending.BATCH else _Needs.BACKGROUND_SLOT
        await self._wait((request.caller.tenant_id, needs))

    async def watch(self, unfinished: Container[str]) -> None:
        """Sets `voxtalker_load` each second, to the fullest of the GPU, the encoders and the loop.

        The gate goes by backlogs, which stay small until a resource is full. An autoscaler needs
        to see that coming, so the share of each one's throughput that is in use counts too.
        """
        before = self._totals()
        while True:
            await asyncio.sleep(1)
            self.gpu.keep_only(unfinished)
            pace_collections(self.is_loop_full)
            totals = self._totals()
            elapsed, work, *busy = (new - old for new, old in zip(totals, before, strict=True))
            before, live = totals, (q for key, q in self._queues.items() if _is_live(key))
            wait = totals[0] - min((queue.oldest for queue in live), default=totals[0])
            in_use = max(work / self.gpu.work_per_second, *busy) / elapsed
            backlog = max(self.gpu.takes / self.gpu.slots, self.gpu.live(), self._encoders.load)
            series().load.set(min(1, max(in_use, backlog, wait / FULL_WAIT_SECONDS)))

    def _totals(self) -> tuple[float, ...]:
        return time.monotonic(), self.gpu.done, self._encoders.busy_seconds, time.thread_time()

    async def _wait(self, key: _QueueKey) -> float:
        """Returns the seconds that it took."""
        self._dispatch_soon()
        # `_bar` goes first: if a new tenant's counts can't be made, that fails only this request.
        if not self._bar(key) and key not in self._queues and not any(map(_is_live, self._queues)):
            self._started += 1
            return 0
        queued, is_live = self._numbers["queued"], _is_live(key)
        if is_live and self.gpu.takes + queued.total >= self._most_queued:
            raise OverloadedError(GPU_FULL, "gpu")
        queue, turn = self._queues.setdefault(key, _Queue()), _Answer()
        began = queue.waiting[turn] = time.monotonic()
        queued.add(is_live)
        try:
            if cause := await turn:
                raise OverloadedError(_REFUSALS[cause], cause)
        finally:
            queued.add(-is_live)
            queue.waiting.pop(turn, None)
            self._drop_if_empty(key, queue)
        return time.monotonic() - began

    def _bar(self, key: _QueueKey) -> str | None:
        """What keeps the next of this queue from starting."""
        tenant, needs = key
        most = 1 - TENANTS_RESERVE * self.gpu.share(tenant)
        if not _is_live(key):
            if self.gpu.background(self._started, needs is _Needs.BATCH_SLOT) >= 1:
                return "gpu"
        elif self.gpu.live(self._started) >= most:
            return "gpu"
        if needs is _Needs.GPU_AND_ENCODER and self._encoders.load >= most:
            return "encoders"
        return "event_loop" if self._is_loop_late or self._started >= STARTS_IN_A_PASS else None

    def _dispatch_soon(self, delay: float = 0) -> None:
        if not self._is_due:
            self._is_due = True
            loop, due = asyncio.get_running_loop(), time.monotonic() + delay
            if delay:
                loop.call_later(delay, self._dispatch, due)
            else:
                loop.call_soon(self._dispatch, due)

    def _dispatch(self, due: float) -> None:
        """Runs once in each pass of the loop while requests start, and so times the passes."""
        now = time.monotonic()
        self._is_due, self._started = False, 0
        self._is_loop_late = now - due > LONGEST_PASS_SECONDS
        if now - due > UNSTEADY_PASS_SECONDS:
            self._loop_unsteady_until = now + _UNSTEADY_SECONDS
        turns = deque(sorted(self._queues, key=self._rank))
        while turns:
            queue = self._queues[key := turns.popleft()]
            if bar := self._bar(key):
                self._refuse_overdue(key, bar, now)
                continue
            if turn := self._pop(key, newest=now < queue.newest_first_until):
                turn.set_result(None)
                self._started += 1
            if queue.waiting:
                turns.append(key)
        if self._started or self._is_loop_late:
            self._dispatch_soon()
        elif self._queues:  # however many tenants wait, looking takes a tenth of the loop at most
            self._dispatch_soon(max(POLL_SECONDS, 10 * (time.monotonic() - now)))

    def _rank(self, key: _QueueKey) -> tuple[float, float]:
        return self.gpu.share(key[0]), self._queues[key].oldest

    def _refuse_overdue(self, key: _QueueKey, bar: str, now: float) -> None:
        queue = self._queues[key]
        queue.note(bar, now)
        cause = queue.cause
        if not (_is_live(key) and (self._is_real_time or cause == "encoders")):
            return
        # Requests are read twice as fast as they start, so a new one would wait twice as long.
        if cause == "event_loop" and 2 * (now - queue.oldest) > self._wait_seconds:
            self._stay_full(_FULL_SECONDS)
        while queue.waiting and now - queue.oldest > self._wait_seconds:
            queue.newest_first_until = now + self._wait_seconds / 2
            if turn := self._pop(key):
                turn.set_result(cause)

    def _pop(self, key: _QueueKey, newest: bool = False) -> _Answer | None:
        """None if its client has just left."""
        queue = self._queues[key]
        turn, _ = queue.waiting.popitem(last=newest)
        self._drop_if_empty(key, queue)
        return None if turn.done() else turn

    def _drop_if_empty(self, key: _QueueKey, queue: _Queue) -> None:
        if not queue.waiting and self._queues.get(key) is queue:
            del self._queues[key]


def _is_live(key: _QueueKey) -> bool:
    return key[1] in _LIVE
