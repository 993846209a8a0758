"""The `voxtalker_*` series on vLLM's /metrics. With several API workers, vLLM adds them up."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from vllm_voxtalker.errors import DisconnectedError, InvalidRequestError, OverloadedError
from vllm_voxtalker.serving.request import Caller, Request, Sending, Usage

_FIRST_AUDIO_BUCKETS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_FACTOR_BUCKETS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 5)
_REASONS = ("stop", "length", "abort", "refused", "error")
_CAUSES = (
    *("gpu", "encoders", "event_loop", "open_requests", "body_bytes"),
    *("busy", "stopping", "tenant_limit", "tenant_rate"),
)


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
        self.audio = Counter("voxtalker_audio_seconds", "Speech made, before any speed-up.")
        self.live = Gauge(
            "voxtalker_live_streams", "Requests being spoken.", multiprocess_mode="livesum"
        )
        self.dry = Counter("voxtalker_dry_streams", "Streams that fell behind their player.")
        self.finished = Counter("voxtalker_finished", "Requests that ended.", ["reason"])
        self.load = Gauge(
            "voxtalker_load",
            "How full the fullest of the GPU, the encoders and an API worker is. 1 is full.",
            multiprocess_mode="livemax",
        )
        self.refused = Counter("voxtalker_refused", "Answers of 503 and 429.", ["cause"])
        self.retakes = Counter("voxtalker_retakes", "Pieces said again because they ran away.")
        self.verified = Counter("voxtalker_verified_pieces", "Pieces checked by the listener.")
        self.retaken = Counter("voxtalker_retaken_pieces", "Checked pieces that were said again.")
        self.in_doubt = Counter(
            "voxtalker_doubtful_pieces", "Checked pieces whose best take is still in doubt."
        )
        self.usage_failures = Counter(
            "voxtalker_usage_write_failures", "Writes to the usage_folder that failed."
        )
        for reason in _REASONS:
            self.finished.labels(reason)
        for cause in _CAUSES:
            self.refused.labels(cause)


class TenantSeries:
    def __init__(self) -> None:
        self.requests = Counter(
            "voxtalker_tenant_requests", "Requests and sockets that ended.", ["tenant", "outcome"]
        )
        self.characters = Counter(
            "voxtalker_tenant_characters", "The text of requests that got audio.", ["tenant"]
        )
        self.audio = Counter(
            "voxtalker_tenant_audio_seconds", "Speech made, before any speed-up.", ["tenant"]
        )
        self.delivered = Counter(
            "voxtalker_tenant_delivered_seconds", "Audio sent, as a client plays it.", ["tenant"]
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


@contextmanager
def accounted(request: Request) -> Iterator[None]:
    """Around all of a request, up to the sending of its last byte."""
    outcome, is_finished = "error", True
    try:
        yield
        outcome = request.finish_reason
    except (GeneratorExit, asyncio.CancelledError, DisconnectedError):
        outcome = "abort"
        raise
    except (InvalidRequestError, OverloadedError) as error:
        outcome = "refused"
        # A mistake that is found before any speech is asked for says nothing about the server.
        is_finished = isinstance(error, OverloadedError) or bool(request.usage.characters)
        raise
    finally:
        request.outcome = outcome
        if request.is_counted:
            series().finished.labels(outcome).inc(is_finished)
            _charge(request.caller, request.usage, outcome)


def _charge(caller: Caller, usage: Usage, outcome: str) -> None:
    """After each utterance or item, since a socket may stay open for hours."""
    caller.outcomes.add(outcome)
    caller.characters += usage.characters
    caller.audio_seconds += usage.made_seconds
    caller.delivered_seconds += usage.delivered_seconds
    if caller.tenant is not None and usage.made_seconds:
        tenant_series().audio.labels(caller.tenant.name).inc(usage.made_seconds)
        tenant_series().delivered.labels(caller.tenant.name).inc(usage.delivered_seconds)
        tenant_series().characters.labels(caller.tenant.name).inc(usage.characters)


def count_first_audio(request: Request) -> None:
    now, caller = time.monotonic(), request.caller
    delivery = "streamed" if request.sending is Sending.STREAM else "whole"
    series().first_audio.labels(delivery).observe(now - request.arrived)
    if caller.first_audio_seconds is None:
        caller.first_audio_seconds = now - caller.arrived
