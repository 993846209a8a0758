"""Times a client that behaves, alone and then beside each kind that does not."""

import asyncio
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from vllm_voxtalker.bench.client import Client, speech_body
from vllm_voxtalker.bench.findings import Findings
from vllm_voxtalker.bench.load import unruly
from vllm_voxtalker.bench.load.pool import PooledRequest, in_turn
from vllm_voxtalker.bench.load.scenarios import Scenario, Send
from vllm_voxtalker.bench.load.tally import JudgedCall, commonest

# A wait may grow by the greater of these.
ALLOWED_SECONDS, ALLOWED_SHARE = 0.1, 0.5
_PAUSE_SECONDS = 0.02
_HEALTH_SECONDS = 30
# What a sound server may tell an unruly client. Anything else means that it was never unruly.
_FAIR_ANSWERS = {f"HTTP {status}" for status in (200, 400, 413, 429, 503)}


@dataclass
class Waits:
    seconds: dict[str, list[float]] = field(
        default_factory=lambda: {"first pcm": [], "first mp3": [], "/health": []}
    )
    errors: list[str] = field(default_factory=list)


def compare(calm: Waits, beside: Waits) -> tuple[bool, list[str]]:
    """Holds both the median and the longest wait to the bound."""
    is_met, lines = not (calm.errors or beside.errors), []
    for name, waits in beside.seconds.items():
        if not (waits and calm.seconds[name]):
            is_met = False
            lines.append(f"{name}: no answer")
            continue
        figures = []
        for label, measure in (("median", statistics.median), ("longest", max)):
            before, now = measure(calm.seconds[name]), measure(waits)
            bound = before + max(ALLOWED_SECONDS, ALLOWED_SHARE * before)
            is_met &= now <= bound
            figures.append(
                f"{label} {1000 * now:.0f} ms ({1000 * before:.0f} without, "
                f"{'at most' if now <= bound else 'OVER'} {1000 * bound:.0f})"
            )
        lines.append(f"{name}: {', '.join(figures)}, of {len(waits)}")
    return is_met, [*lines, *commonest(calm.errors + beside.errors)]


@dataclass
class Bystander:
    client: Client
    target: unruly.UnrulyTarget
    pool: list[PooledRequest]
    play: Callable[[Scenario], Awaitable[list[JudgedCall]]]  # judges the speech, and reports on it
    settle: Callable[[], Awaitable[object]]  # waits for the engine to be idle
    findings: Findings

    async def meet_all(self, seconds: float) -> None:
        # In this process, the unruly clients' own work would delay the readings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            await asyncio.wrap_future(process.submit(unruly.prepare))
            await self.client.say(_as_mp3(self.pool[0]))  # the first of a format may be slow
            calm = await self._time("no unruly client", asyncio.create_task(asyncio.sleep(seconds)))
            for kind in unruly.KINDS:
                name = f"waits beside {kind}"
                if reason := self.target.obstacle(kind):
                    self.findings.not_measurable(name, reason)
                    continue
                crowd = asyncio.wrap_future(process.submit(unruly.play, kind, self.target, seconds))
                waits = await self._time(kind, crowd)
                try:
                    self._report(name, calm, waits, crowd.result())
                except (OSError, aiohttp.ClientError) as error:
                    self.findings.require(name, False, f"they could not be played: {error}")
                await self.settle()

    def _report(self, name: str, calm: Waits, waits: Waits, events: Counter[str]) -> None:
        is_met, lines = compare(calm, waits)
        done = ", ".join(f"{number} x {event}" for event, number in events.items())
        is_met &= all(e in _FAIR_ANSWERS for e in events if e.startswith(("HTTP", "failed")))
        if is_met and unruly.NEVER_ASKED in events:
            reason = "the server fetches from 127.0.0.1 only if allowed_clip_networks has it"
            self.findings.not_measurable(name, reason, [done])
        else:
            self.findings.require(name, is_met, done, lines)

    async def _time(self, company: str, until: asyncio.Future[Any]) -> Waits:
        waits = Waits()

        async def listen(send: Send, requests: Iterator[PooledRequest]) -> None:
            while not until.done():
                await send(request := next(requests))
                call, _ = await self.client.say(_as_mp3(request))
                if call.error or call.first_audio is None:
                    waits.errors.append(f"mp3: {call.error or 'no audio'}")
                else:
                    waits.seconds["first mp3"].append(call.first_audio - call.began)
                await asyncio.sleep(_PAUSE_SECONDS)

        async def both(send: Send) -> None:
            requests = in_turn(self.pool, "short")
            await asyncio.gather(listen(send, requests), self._probe(waits, until))

        for take in await self.play(Scenario(f"speech beside {company}", both)):
            if take.call.first_audio is not None:
                waits.seconds["first pcm"].append(take.call.first_audio - take.call.began)
        return waits

    async def _probe(self, waits: Waits, until: asyncio.Future[Any]) -> None:
        url = f"{self.target.url.rstrip('/')}/health"
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            while not until.done():
                began = time.monotonic()
                try:
                    async with asyncio.timeout(_HEALTH_SECONDS), session.get(url):
                        waits.seconds["/health"].append(time.monotonic() - began)
                except (aiohttp.ClientError, TimeoutError) as error:
                    waits.errors.append(f"/health: {type(error).__name__} {error}")
                await asyncio.sleep(_PAUSE_SECONDS)


def _as_mp3(request: PooledRequest) -> bytes:
    """It passes through an encoder process. Its first audio is timed, and it is not judged."""
    return speech_body(request.text, 0, response_format="mp3", sample_rate=None)
