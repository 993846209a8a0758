"""When a stream counts as dry, and how its end is counted, on a simulated clock."""

import asyncio
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import REGISTRY

from tests.serving.requests import PCM, request_for
from tests.support.metrics import by_name
from tests.support.simulation import Simulation
from vllm_voxtalker import Audio, InvalidRequestError, SynthesisError
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.serving.encoding import encode_stream
from vllm_voxtalker.serving.metrics import accounted, series
from vllm_voxtalker.serving.narration import count_audio
from vllm_voxtalker.serving.request import Sending

PATCH = Chunk(Audio(np.zeros(7680, np.float32), 48_000), 1, None)
NO_POOL = SimpleNamespace(assign=lambda output: nullcontext(False), stop_expecting=id)


@pytest.fixture
def play(monkeypatch):
    simulation = Simulation(monkeypatch)

    def play(making, reading=0.0, sending=Sending.STREAM, error=None, text_is_late=False, speed=1):
        """Twenty patches, which take these seconds each to make and to read."""
        request = play.request = request_for(PCM._replace(speed=speed), sending)
        request.usage.characters = 5

        async def chunks():
            for _ in range(20):
                if text_is_late:
                    request.clock.excuse(time.monotonic())
                await asyncio.sleep(making)
                count_audio(request, PATCH)
                yield PATCH

        async def listen():
            with accounted(request):
                async for _ in encode_stream(chunks(), request, NO_POOL):
                    await asyncio.sleep(reading)
                if error:
                    raise error

        series()
        before = by_name(REGISTRY.collect())
        with pytest.raises(type(error)) if error else nullcontext():
            simulation.run(listen())
        return by_name(REGISTRY.collect()) - before

    return play


@pytest.mark.parametrize(
    ("pace", "dry"),
    [
        ({"making": 0.15}, 0),
        ({"making": 0.18}, 1),  # no single gap outlasts the buffer
        ({"making": 0.5}, 1),
        ({"making": 0.15, "speed": 2}, 1),
        ({"making": 0.01, "reading": 1.0}, 0),
        ({"making": 0.5, "sending": Sending.PIECES}, 0),
        ({"making": 0.18, "text_is_late": True}, 0),
    ],
)
def test_a_stream_is_dry_once_and_only_by_our_fault(play, pace, dry):
    assert play(**pace)["dry_streams_total"] == dry


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (SynthesisError(), "error"),
        (InvalidRequestError("no"), "refused"),
        (OverloadedError("no"), "refused"),
    ],
)
def test_a_failure_after_the_last_chunk_is_the_requests_ending(play, error, reason):
    changed = play(0.1, error=error)
    assert [name for name in changed if "finished_total" in name] == [f"finished_total {reason}"]


def test_usage_has_the_seconds_made_and_those_delivered(play):
    play(0.01, speed=2)
    usage = play.request.usage
    assert (usage.made_seconds, usage.delivered_seconds) == pytest.approx((3.2, 1.6), abs=0.03)
