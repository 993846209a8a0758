"""The `voxtalker_*` series on vLLM's /metrics. With several API workers, vLLM adds them up."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from vllm_voxtalker.audio.waveform import PLAYER_BUFFER_SECONDS
from vllm_voxtalker.caller import Caller, current_caller
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError

_FIRST_AUDIO_BUCKETS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_FACTOR_BUCKETS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 5)
_REASONS = ("stop", "length", "abort", "refused", "error")


class Series:
    def __init__(self) -> None:
        self.first_audio = Histogram(
            "voxtalker_first_audio_seconds",
            "From a request's arrival to its first audio, which is a whole piece if not streamed.",
            ["delivery"],
            buckets=_FIRST_AUDIO_BUCKETS,
        )
        self.real_time_factor = Histogram(
            "voxtalker_real_time_factor",
            "The seconds taken to make a piece of speech, over its length.",
            buckets=_FACTOR_BUCKETS,
        )
        self.audio = Counter("voxtalker_audio_seconds", "Speech delivered, before any speed-up.")
        self.live = Gauge(
            "voxtalker_live_streams", "Requests being spoken.", multiprocess_mode="livesum"
        )
        self.dry = Counter("voxtalker_dry_streams", "Streams that fell behind their player.")
        self.finished = Counter("voxtalker_finished", "Requests that ended.", ["reason"])
        self.retakes = Counter("voxtalker_retakes", "Pieces said again because they ran away.")
        self.verified = Counter("voxtalker_verified_pieces", "Pieces checked by the listener.")
        self.retaken = Counter("voxtalker_retaken_pieces", "Checked pieces that were said again.")
        self.in_doubt = Counter(
            "voxtalker_doubtful_pieces", "Checked pieces whose best take is still in doubt."
        )
        for reason in _REASONS:
            self.finished.labels(reason)


class TenantSeries:
    def __init__(self) -> None:
        self.requests = Counter(
            "voxtalker_tenant_requests", "Requests and sockets that ended.", ["tenant", "outcome"]
        )
        self.characters = Counter(
            "voxtalker_tenant_characters", "The text of requests that got audio.", ["tenant"]
        )
        self.audio = Counter(
            "voxtalker_tenant_audio_seconds", "Speech delivered, before any speed-up.", ["tenant"]
        )
        self.file_is_bad = Gauge(
            "voxtalker_tenants_file_bad",
            "1 while the tenants file can't be used.",
            multiprocess_mode="livemax",
        )


# Made on first use, so that a server of another model has none of them.
series = cache(Series)
tenant_series = cache(TenantSeries)


def count_request(caller: Caller, outcome: str) -> None:
    if caller.tenant is not None:
        tenant_series().requests.labels(caller.tenant.name, outcome).inc()


def charge(caller: Caller, audio_seconds: float) -> None:
    """For this audio, and for the text that it has not yet been charged for."""
    caller.audio_seconds += audio_seconds
    if caller.tenant is not None and audio_seconds:
        counted, name = tenant_series(), caller.tenant.name
        counted.audio.labels(name).inc(audio_seconds)
        counted.characters.labels(name).inc(caller.characters - caller.counted_characters)
        caller.counted_characters = caller.characters


class Meter:
    """Follows one request from its arrival."""

    def __init__(self, *, is_streamed: bool) -> None:
        self._series = series()
        self._caller = current_caller()
        self._audio_seconds = 0.0
        self._is_streamed = is_streamed
        self._arrived = time.monotonic()
        self._plays_until: float | None = None
        self._has_run_dry = False
        self._piece_seconds = 0.0

    async def watch(
        self, chunks: AsyncGenerator[Chunk, None], finish_reason: Callable[[], str]
    ) -> AsyncGenerator[Chunk, None]:
        reason = "error"
        self._series.live.inc()
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    self._count(chunk)
                    yield chunk
                    self._waited_for_reader()
            reason = finish_reason()
        except (GeneratorExit, asyncio.CancelledError):
            reason = "abort"
            raise
        except (InvalidRequestError, OverloadedError):
            reason = "refused"
            raise
        finally:
            self._series.live.dec()
            self._series.finished.labels(reason).inc()
            self._charge_caller(reason)

    def _charge_caller(self, reason: str) -> None:
        """After each utterance or item, since a socket may stay open for hours."""
        self._caller.endings.add(reason)
        charge(self._caller, self._audio_seconds)

    def _count(self, chunk: Chunk) -> None:
        now, seconds = time.monotonic(), len(chunk.audio.samples) / chunk.audio.sample_rate
        if self._plays_until is None:
            delivery = "streamed" if self._is_streamed else "whole"
            self._series.first_audio.labels(delivery).observe(now - self._arrived)
            self._plays_until = now + PLAYER_BUFFER_SECONDS
            if self._caller.first_audio_seconds is None:
                self._caller.first_audio_seconds = now - self._caller.arrived
        elif now > self._plays_until and self._is_streamed and not self._has_run_dry:
            self._has_run_dry = True
            self._series.dry.inc()
        self._plays_until += seconds
        self._series.audio.inc(seconds)
        self._audio_seconds += seconds
        if chunk.patches:  # a pause takes no making
            self._piece_seconds += seconds
            if chunk.finish_reason:
                self._series.real_time_factor.observe(chunk.elapsed / self._piece_seconds)
                self._piece_seconds = 0.0

    def _waited_for_reader(self) -> None:
        if self._plays_until is not None and time.monotonic() > self._plays_until:
            self.waited_for_client()

    def waited_for_client(self) -> None:
        """A pause that the client caused is not ours: its player fills its buffer again."""
        if self._plays_until is not None:
            self._plays_until = max(self._plays_until, time.monotonic() + PLAYER_BUFFER_SECONDS)

    def count_retake(self) -> None:
        self._series.retakes.inc()

    def count_verified(self, takes: int, is_in_doubt: bool) -> None:
        self._series.verified.inc()
        self._series.retaken.inc(takes > 1)
        self._series.in_doubt.inc(is_in_doubt)
