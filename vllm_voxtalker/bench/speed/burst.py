"""Whether a server recovers from a burst.

Short replies of 1.3 s are asked for at a steady rate, for 18 s. At 4 s, 1,200 replies of 3.2 s join
them within half a second. Times here are seconds since the start.
"""

import asyncio
import math
import random
import string
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_voxtalker.audio.playback import PLAYER_BUFFER_SECONDS
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.shares import Share
from vllm_voxtalker.bench.speed.workload import Figures, RefusedError, Speak, Workload, ms

SHORT_PATCHES, LONG_PATCHES = 8, 20
BURST_REQUESTS = 1200
# The run is counted in ticks, of half a second unless --seconds says otherwise.
TICKS, BURST_TICK, TICKS_IN_A_SLICE = 36, 8, 6
SETTLED_TICK = 24  # 7.5 s after the burst
NORMAL_WAIT_MS = 100


class Arrival(NamedTuple):
    tick: int
    is_short: bool
    is_refused: bool
    wait: float | None  # for its first audio, from when it was due; None unless it was served


@dataclass
class BurstLog:
    """What one process's clients saw."""

    arrivals: list[Arrival] = field(default_factory=list)
    audio: Counter[int] = field(default_factory=Counter)  # milliseconds, by the tick they came in
    dry_streams: int = 0
    failures: list[str] = field(default_factory=list)
    lags: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Burst:
    per_second: int
    workload: Workload
    size: int

    @property
    def tick_seconds(self) -> float:
        return (self.workload.seconds or TICKS / 2) / TICKS

    async def play(self, speak: Speak, share: Share) -> BurstLog:
        rng, log = random.Random(f"burst/{self.per_second}/{share.number}"), BurstLog()
        steady = share.part(round(self.per_second * TICKS * self.tick_seconds))
        schedule = [(rng.random() * TICKS, SHORT_PATCHES) for _ in steady]
        schedule += [(BURST_TICK + rng.random(), LONG_PATCHES) for _ in share.part(self.size)]
        await share.wait_for_the_others()
        start = time.perf_counter()

        async def request(tick: float, patches: int) -> None:
            due, wait, is_refused = start + tick * self.tick_seconds, None, False
            log.lags.append(time.perf_counter() - due)
            try:
                wait = await self._listen(speak, patches, start, log) - due
            except RefusedError:
                is_refused = True
            except Exception as error:
                log.failures.append(repr(error))
            log.arrivals.append(Arrival(int(tick), patches == SHORT_PATCHES, is_refused, wait))

        async with asyncio.TaskGroup() as requests:
            for tick, patches in sorted(schedule):
                if (early := start + tick * self.tick_seconds - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                requests.create_task(request(tick, patches))
        return log

    async def _listen(self, speak: Speak, patches: int, start: float, log: BurstLog) -> float:
        """Returns when its first audio came."""
        sentences = self.workload.sentences
        letters = "".join(random.choices(string.ascii_lowercase, k=20))
        first, audio, ran_dry = math.inf, 0.0, False
        async for seconds in speak(random.choice(sentences) if sentences else letters, patches):
            first = min(first, now := time.perf_counter())
            if not ran_dry and now > first + PLAYER_BUFFER_SECONDS + audio:
                ran_dry = True
                log.dry_streams += 1
            audio += seconds
            tick = int((now - start) / self.tick_seconds)
            log.audio[tick] += round(1000 * seconds * self.workload.speed)
        self.workload.check_length(audio * self.workload.speed, patches)
        return first

    def figures(self, logs: list[BurstLog]) -> Figures:
        """Shares and waits are the short requests', by when they were due."""
        arrivals = [arrival for log in logs for arrival in log.arrivals]
        if failures := [failure for log in logs for failure in log.failures]:
            if len(failures) == len(arrivals):
                raise CheckError(failures[0])
            print(f"The first of {len(failures)} failures: {failures[0]}", file=sys.stderr)
        audio = sum((log.audio for log in logs), Counter[int]())

        def short(ticks: range) -> list[Arrival]:
            return [one for one in arrivals if one.is_short and one.tick in ticks]

        slices = [range(at, at + TICKS_IN_A_SLICE) for at in range(0, TICKS, TICKS_IN_A_SLICE)]
        slice_ms = 1000 * TICKS_IN_A_SLICE * self.tick_seconds
        settled, after = short(range(SETTLED_TICK, TICKS)), range(BURST_TICK + 1, TICKS)
        bad = [tick for tick in after if not _is_normal(short(range(tick, tick + 1)))]
        recovery = (max(bad, default=BURST_TICK) - BURST_TICK) * self.tick_seconds
        return {
            "refused_share": [_refused_share(short(ticks)) for ticks in slices],
            "first_audio_ms_p50": [_median_wait(short(ticks)) for ticks in slices],
            "audio_s_per_s": [round(sum(audio[t] for t in ticks) / slice_ms) for ticks in slices],
            "burst_refused_share": _refused_share([one for one in arrivals if not one.is_short]),
            "settled_refused": sum(one.is_refused for one in settled),
            "settled_first_audio_ms_p50": _median_wait(settled),
            "recovery_seconds": None if TICKS - 1 in bad else round(recovery, 1),
            "dry_streams": sum(log.dry_streams for log in logs),
            "failed": len(failures),
            "client_lag_ms_p95": max(0, ms([lag for log in logs for lag in log.lags], 0.95)),
        }


def _refused_share(arrivals: list[Arrival]) -> float:
    return round(sum(one.is_refused for one in arrivals) / max(1, len(arrivals)), 3)


def _median_wait(arrivals: list[Arrival]) -> float | None:
    """Of those that were served, as quick refusals would flatter it."""
    waits = [one.wait for one in arrivals if one.wait is not None]
    return ms(waits, 0.5) if waits else None


def _is_normal(arrivals: list[Arrival]) -> bool:
    are_served = all(one.wait is not None for one in arrivals)
    return are_served and (_median_wait(arrivals) or 0) < NORMAL_WAIT_MS
