"""When a stream counts as dry, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import REGISTRY

from tests.support.metrics import by_name
from vllm_voxtalker import Audio, InvalidRequestError, SynthesisError
from vllm_voxtalker.engine.front.service import Chunk
from vllm_voxtalker.serving import metrics

PATCH = Chunk(Audio(np.zeros(160, np.float32), 1000), 1, None)


@pytest.fixture
def play(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(metrics, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def play(making, reading=0.0, is_streamed=True, error=None, text_is_late=False):
        """Twenty patches, which take these seconds each to make and to read."""

        async def chunks():
            for _ in range(20):
                if text_is_late:
                    meter.waited_for_client()
                clock.now += making
                yield PATCH
            if error:
                raise error

        async def listen():
            async for _ in meter.watch(chunks(), lambda: "stop"):
                clock.now += reading

        meter = metrics.Meter(is_streamed=is_streamed)
        before = by_name(REGISTRY.collect())
        if error:
            with pytest.raises(type(error)):
                asyncio.run(listen())
        else:
            asyncio.run(listen())
        return by_name(REGISTRY.collect()) - before

    return play


@pytest.mark.parametrize(
    ("pace", "dry"),
    [
        ({"making": 0.15}, 0),
        ({"making": 0.18}, 1),  # no single gap outlasts the buffer
        ({"making": 0.01, "reading": 1.0}, 0),
        ({"making": 0.5, "is_streamed": False}, 0),
    ],
)
def test_a_stream_is_dry_once_and_only_by_our_fault(play, pace, dry):
    assert play(**pace)["dry_streams_total"] == dry


@pytest.mark.parametrize(
    ("error", "reason"), [(SynthesisError(), "error"), (InvalidRequestError("no"), "refused")]
)
def test_a_failure_ends_the_stream_with_its_reason(play, error, reason):
    changed = play(0.1, error=error)
    assert [name for name in changed if "finished_total" in name] == [f"finished_total {reason}"]
    assert not changed["live_streams"]


def test_text_that_comes_just_as_the_audio_runs_out_is_not_our_fault(play):
    assert play(making=0.18, text_is_late=True)["dry_streams_total"] == 0
