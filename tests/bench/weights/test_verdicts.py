"""The real-weights job's verdicts, on the test checkpoint."""

import numpy as np
import pytest
import torch

from tests.support.tiny import TINY
from vllm_voxtalker import Audio
from vllm_voxtalker.bench.client import Call
from vllm_voxtalker.bench.findings import Findings
from vllm_voxtalker.bench.weights import comparison, listening
from vllm_voxtalker.bench.weights.command import lossy_options
from vllm_voxtalker.bench.weights.oracle import Oracle
from vllm_voxtalker.entrypoints.cli.parser import parse

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def takes():
    said = comparison.say_cases(
        TINY, comparison.ENGINE_OPTIONS | {"dtype": "float32"}, {"zh": ["一二。"]}
    )
    exact, rounded = (
        comparison.follow_cases(TINY, dtype, "cpu", said) for dtype in ("float32", "bfloat16")
    )
    return said, exact, rounded


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        (lambda take: take, []),
        (lambda take: take._replace(ids=take.ids[1:]), ["prompt ids"]),
        (
            lambda take: take._replace(latents=np.roll(take.latents, 1, 0)),
            ["latents against the reference's fp32"],
        ),
        (lambda take: take._replace(samples=take.samples * 0.98), ["audio from the same latents"]),
        (
            lambda take: take._replace(samples=take.samples * np.nan),
            ["audio from the same latents"],
        ),
    ],
    ids=["as made", "other ids", "other latents", "quieter", "not finite"],
)
def test_the_comparison_fails_on_what_differs_in_one_case(takes, change, failed):
    (*others, (case, take)), exact, rounded = takes
    findings = Findings()
    comparison.report([*others, (case, change(take))], exact, rounded, findings)
    assert findings.failed == failed


def test_a_reference_that_does_not_fit_the_gpu_runs_on_the_cpu(takes, monkeypatch):
    def load(checkpoint, dtype, device):
        if device == "cuda":
            raise torch.OutOfMemoryError
        return Oracle(checkpoint, dtype, device)

    monkeypatch.setattr(comparison, "Oracle", load)
    said, exact, _ = takes
    (take,) = comparison.follow_cases(TINY, "float32", "cuda", said[:1])
    np.testing.assert_allclose(take.latents, exact[0].latents, atol=1e-4)


class CountingListener:
    """Hears one word for each sample."""

    def transcribe(self, audio, language):
        return "word " * len(audio.samples)


@pytest.mark.parametrize(
    ("alone", "crowded", "failing"), [(98, 96, []), (98, 88, [32]), (80, 80, [1])]
)
def test_the_error_rate_must_be_low_alone_and_stay_so(alone, crowded, failing):
    recordings = {
        ("en", clients): [
            listening.SpokenSentence("word " * 100, Call(), Audio(np.zeros(heard), 48_000))
        ]
        for clients, heard in ((1, alone), (32, crowded))
    }
    findings = Findings()
    listening.report_errors(recordings, CountingListener(), 0.1, findings)
    assert findings.failed == [f"en word error rate, {count} at a time" for count in failing]


def test_a_lossy_mode_reaches_the_engine_and_its_latents_are_only_reported(takes):
    lossless = parse(["real-weights", ".", "--solver=euler", "--inference-timesteps=10"])
    assert lossy_options(lossless) == {}
    lossy = parse(["real-weights", ".", "--quantization=fp8", "--solver=ab2"])
    settings = {"voxtalker": {"solver": "ab2"}}
    assert lossy_options(lossy) == {"quantization": "fp8", "additional_config": settings}

    said, exact, rounded = takes
    moved = [(case, take._replace(latents=take.latents * 2)) for case, take in said]
    findings = Findings()
    comparison.report(moved, exact, rounded, findings, is_lossy=True)
    assert findings.failed == []
