import pytest

from vllm_voxtalker.bench.load.bystander import Waits, compare
from vllm_voxtalker.bench.load.unruly import KINDS, UnrulyTarget


@pytest.mark.parametrize(
    ("calm", "beside", "is_met"),
    [
        ([0.02] * 9, [0.11] * 9, True),
        ([0.02] * 9, [0.13] * 9, False),
        ([1.0] * 9, [1.4] * 9, True),
        ([1.0] * 9, [1.6] * 9, False),
        ([0.02] * 99, [0.02] * 99 + [4], False),
        ([0.02] * 9 + [4], [0.2] * 9, False),
        ([0.02] * 9, [], False),
    ],
)
def test_a_wait_may_grow_by_100_ms_or_by_half(calm, beside, is_met):
    assert compare(Waits({"/health": calm}), Waits({"/health": beside}))[0] is is_met


def test_a_failed_probe_fails_however_quick_the_rest():
    waits = {"/health": [0.01]}
    assert not compare(Waits(waits), Waits(waits, ["HTTP 503"]))[0]


def test_no_other_machine_is_sent_to_its_own_loopback(tmp_path):
    def skipped(url, folder):
        return [kind for kind in KINDS if UnrulyTarget(url, None, (), folder).obstacle(kind)]

    assert skipped("http://speech.example:8000", tmp_path) == ["a silent clip host"]
    assert skipped("http://localhost:8000", None) == ["locked-out uploads"]
