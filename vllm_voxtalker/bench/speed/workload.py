"""The standard workload, the same for every engine.

A request is 64 fresh text tokens in and 30 to 70 patches (4.8 to 11.2 s) out, so that arrivals
keep landing among running requests. Only what happens in a window after a ramp is counted.

Only random weights speak for exactly as long as they are told to. Real ones get sentences instead,
and stop by themselves.
"""

import asyncio
import random
import string
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vllm_voxtalker.audio.playback import PLAYER_BUFFER_SECONDS
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.bench.speed.kinds import DEFAULT_KIND, KINDS
from vllm_voxtalker.model.limits import MAX_PATCHES

PATCH_SECONDS = 0.16

# (text, patches) -> the seconds of audio in each chunk, as it arrives
Speak = Callable[[str, int], AsyncIterator[float]]
Figures = dict[str, Any]


class RefusedError(CheckError):
    """The server answered 503, and said when to try again."""


@dataclass(frozen=True)
class Workload:
    """With no `sentences`, every reply must have exactly the length that was asked for."""

    sentences: tuple[str, ...] = ()
    seconds: float | None = None  # the window's length, if not the usual one
    flow_steps: int | None = None
    kind: str = DEFAULT_KIND

    @property
    def speed(self) -> float:
        return KINDS[self.kind].fields.get("speed", 1)

    def check_length(self, seconds: float, patches: int) -> None:
        # Codecs pad the last frame, and a change of speed is exact only to a few of its windows.
        is_exact = self.speed == 1 and KINDS[self.kind].format in ("pcm", "wav", "flac")
        slack = 0.01 if is_exact else PATCH_SECONDS / 2
        if not seconds or (not self.sentences and abs(seconds - patches * PATCH_SECONDS) > slack):
            raise CheckError(f"Asked for {patches} patches, and got {seconds:.2f} s of audio.")

    def draw(self, rng: random.Random) -> tuple[str, int]:
        """A text, and its cap in patches."""
        if self.sentences:
            return " ".join(rng.choices(self.sentences, k=rng.randint(2, 3))), MAX_PATCHES
        # The lengths repeat from run to run. The texts must not, or the prefix cache has them.
        return "".join(random.choices(string.ascii_lowercase, k=63)), rng.randint(30, 70)

    def spans(self, ramp: float, length: float) -> tuple[float, float]:
        """A scenario's usual ramp and window, scaled to `seconds`."""
        scale = (self.seconds or length) / length
        return ramp * scale, length * scale

    def window(self, speak: Speak, ramp: float = 2.0, length: float = 5.0) -> "TimedWindow":
        return TimedWindow(speak, self, *self.spans(ramp, length))


STANDARD = Workload()


def ms(times: list[float], share: float) -> float:
    return round(1000 * float(np.quantile(times, share, method="higher")), 1)


@dataclass
class TimedWindow:
    speak: Speak
    workload: Workload
    ramp: float
    length: float
    audio: float = 0.0
    dry_streams: int = 0  # counted from the very start, ramp included
    first_audio: list[float] = field(default_factory=list)
    first_half_second: list[float] = field(default_factory=list)
    real_time_factors: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.opens = time.perf_counter() + self.ramp
        self.closes = self.opens + self.length

    async def request(self, rng: random.Random) -> None:
        text, patches = self.workload.draw(rng)
        start = now = first = time.perf_counter()
        audio, ran_dry = 0.0, False
        async for seconds in self.speak(text, patches):
            now = time.perf_counter()
            if audio == 0:
                first = now
            if not ran_dry and now > first + PLAYER_BUFFER_SECONDS + audio:
                ran_dry = True
                self.dry_streams += 1
            if start >= self.opens and audio < 0.5 <= audio + seconds:
                self.first_half_second.append(now - start)
            if self.opens <= now < self.closes:
                self.audio += seconds * self.workload.speed
            audio += seconds
        self.workload.check_length(audio * self.workload.speed, patches)
        if start >= self.opens:
            self.first_audio.append(first - start)
        if self.opens <= now < self.closes:
            self.real_time_factors.append((now - start) / audio)

    def figures(self) -> Figures:
        if not self.first_audio or not self.real_time_factors:
            raise CheckError(
                f"The engine is overloaded: no request began or ended in the {self.length:g} s "
                "window. Give a lighter scenario, or more --seconds."
            )
        return {
            "requests": len(self.first_audio),
            "audio_s_per_s": round(self.audio / self.length, 1),
            "rtf_p50": round(float(np.median(self.real_time_factors)), 4),
            "rtf_max": round(max(self.real_time_factors), 4),
            "first_audio_ms_p50": round(1000 * float(np.median(self.first_audio)), 1),
            "first_audio_ms_p95": ms(self.first_audio, 0.95),
            "first_500ms_ms_p50": ms(self.first_half_second, 0.5),
            "dry_streams": self.dry_streams,
        }


async def closed_loop(speak: Speak, clients: int, *, workload: Workload = STANDARD) -> Figures:
    """Each client asks for one utterance after another."""
    # With hundreds of clients, one request lasts about as long as the usual window.
    window = workload.window(speak) if clients <= 128 else workload.window(speak, ramp=8, length=15)

    async def client(index: int) -> None:
        rng = random.Random(f"{clients}/{index}")
        await asyncio.sleep(index / clients * window.ramp / 2)
        while time.perf_counter() < window.closes:
            await window.request(rng)

    await asyncio.gather(*map(client, range(clients)))
    return window.figures()


async def open_loop(speak: Speak, per_second: float, *, workload: Workload = STANDARD) -> Figures:
    """Poisson arrivals, which don't wait for earlier requests."""
    window = workload.window(speak)
    await _arrive(window.request, per_second, window.closes)
    return window.figures()


async def overload(speak: Speak, per_second: float, *, workload: Workload = STANDARD) -> Figures:
    """Poisson arrivals for a minute. Refusals and failures are counted, and end nothing."""
    window = workload.window(speak, ramp=10, length=60)
    refusals: list[float] = []
    failures: list[Exception] = []  # counted from the very start, like dry streams

    async def request(rng: random.Random) -> None:
        start = time.perf_counter()
        try:
            await window.request(rng)
        except RefusedError:
            if start >= window.opens:
                refusals.append(time.perf_counter() - start)
        except Exception as error:
            failures.append(error)

    await _arrive(request, per_second, window.closes)
    if failures:
        if not window.first_audio:
            raise failures[0]
        print(f"The first of {len(failures)} failures: {failures[0]!r}", file=sys.stderr)
    return window.figures() | {
        "refused": len(refusals),
        "refusal_ms_max": round(1000 * max(refusals, default=0), 1),
        "failed": len(failures),
    }


async def _arrive(
    request: Callable[[random.Random], Coroutine[None, None, None]], per_second: float, until: float
) -> None:
    rng, due = random.Random(f"poisson/{per_second}"), time.perf_counter()
    async with asyncio.TaskGroup() as requests:
        while (due := due + rng.expovariate(per_second)) < until:
            await asyncio.sleep(due - time.perf_counter())
            requests.create_task(request(random.Random(rng.random())))
