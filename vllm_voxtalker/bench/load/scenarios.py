"""The patterns in which a load run's requests arrive."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from typing import Protocol

from vllm_voxtalker.bench.client import HangUp
from vllm_voxtalker.bench.load.pool import PooledRequest, in_turn

STAGGER_SECONDS = 0.5
POISSON_PER_SECOND = 12
POISSON_ROUNDS = 4
# Short enough to catch a request before it is admitted, while it waits, or in its prefill.
EARLY_HANG_UP_SECONDS = 0.05


class Send(Protocol):
    async def __call__(self, request: PooledRequest, hang_up: HangUp | None = None) -> None: ...


@dataclass(frozen=True)
class Scenario:
    name: str
    play: Callable[[Send], Awaitable[None]]


def alone(pool: list[PooledRequest]) -> Scenario:
    return Scenario("alone", partial(_rounds, [[request] for request in pool]))


def arrivals(pool: list[PooledRequest], gap_scale: float, fraction: float) -> list[list[Scenario]]:
    """Independent series of scenarios. `fraction` scales their counts."""

    def count(full: int) -> int:
        return max(1, round(full * fraction))

    def spaced(name: str, requests: Iterator[PooledRequest], gaps: list[float]) -> Scenario:
        times = accumulate((gap * gap_scale for gap in gaps[1:]), initial=0.0)
        timetable = list(zip(times, requests, strict=False))
        return Scenario(f"{name}, gaps x{gap_scale:g}", partial(_on_time, timetable))

    rng, mixed = random.Random(0), in_turn(pool)
    short, long = in_turn(pool, "short"), in_turn(pool, "long")
    rounds = [[*islice(short, 4), *islice(long, 4)] for _ in range(count(20))]
    poisson = [
        [rng.expovariate(POISSON_PER_SECOND) for _ in range(count(80))]
        for _ in range(POISSON_ROUNDS)
    ]
    return [
        [spaced("staggered", in_turn(pool, "short", "long"), [STAGGER_SECONDS] * count(60))],
        [spaced(f"Poisson {index + 1}", mixed, gaps) for index, gaps in enumerate(poisson)],
        [Scenario(f"4 short and 4 long, gaps x{gap_scale:g}", partial(_rounds, rounds))],
        [spaced("cloning", in_turn(pool, "cloning"), [STAGGER_SECONDS] * count(30))],
    ]


def soak(
    pool: list[PooledRequest], count: int, clients: int, on_tenth: Callable[[], None]
) -> Scenario:
    """Clients ask without pause. `on_tenth` is called as each tenth of the requests is sent."""
    rng, requests = random.Random(0), list(islice(in_turn(pool), count))
    # A short reply has often all arrived by the time that its first audio is read.
    long = [index for index, request in enumerate(requests) if request.kind == "long"]
    hang_ups = dict.fromkeys(rng.sample(long, count // 20), HangUp())
    others = [index for index in range(count) if index not in hang_ups]
    for index in rng.sample(others, count // 10 - len(hang_ups)):
        hang_ups[index] = HangUp(rng.uniform(0, EARLY_HANG_UP_SECONDS))
    queue = enumerate(requests)

    async def client(send: Send) -> None:
        for index, request in queue:
            if (index + 1) * 10 // count > index * 10 // count:
                on_tenth()
            await send(request, hang_ups.get(index))

    async def play(send: Send) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(clients):
                tasks.create_task(client(send))

    return Scenario(f"soak, {clients} clients", play)


async def _on_time(timetable: Iterable[tuple[float, PooledRequest]], send: Send) -> None:
    start = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for due, request in timetable:
            await asyncio.sleep(max(0.0, start + due - time.monotonic()))
            tasks.create_task(send(request))


async def _rounds(rounds: list[list[PooledRequest]], send: Send) -> None:
    for requests in rounds:
        await _on_time(((0.0, request) for request in requests), send)
