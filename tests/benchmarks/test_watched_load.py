"""What the load step requires of the server's memory and log."""

import os

import pytest

from benchmarks.watched_load import memory
from benchmarks.watched_load.__main__ import check_log
from vllm_voxtalker.bench.findings import Findings


def soak(monkeypatch, gpu, leak_mib=0):
    """Watch this process, with `gpu(tenth)` as NVML's figures."""
    watch, findings, leaked = memory.MemoryWatch(os.getpid()), Findings(), []
    for tenth in range(10):
        monkeypatch.setattr(memory, "_gpu_memory", lambda tenth=tenth: gpu(tenth))
        leaked.append(b"x" * leak_mib * 2**20)
        watch.read()
    watch.report(findings)
    return findings.failed, findings.unmeasured


def test_warming_up_and_other_processes_are_not_growth(monkeypatch):
    def gpu(tenth):
        return {os.getpid(): 500 * min(tenth, 2) + 1, 0: 1000 * tenth}

    assert soak(monkeypatch, gpu) == ([], [])


def test_both_kinds_of_leak_are_reported(monkeypatch):
    """The blocks are too large for the allocator to make them from memory that it has kept."""
    failed, _ = soak(monkeypatch, lambda tenth: {os.getpid(): 500 + 20 * tenth}, leak_mib=40)
    assert failed == ["flat resident memory", "flat GPU memory"]


def test_gpu_memory_under_other_pids_is_not_measurable(monkeypatch):
    assert soak(monkeypatch, lambda tenth: {0: 500}) == ([], ["flat GPU memory"])


@pytest.mark.parametrize(
    ("line", "is_clean"),
    [
        ("(APIServer pid=7) INFO [loggers.py:347] Engine 000: Running: 0 reqs", True),
        ("(EngineCore pid=8) WARNING [requests.py:73] State is held for 300 requests.", False),
        ("ERROR:    ASGI callable returned without completing response.", False),
        ("Traceback (most recent call last):", False),
        ("engine.py:3: RuntimeWarning: coroutine was never awaited", False),
    ],
)
def test_any_complaint_in_the_log_fails(line, is_clean):
    findings = Findings()
    check_log(f"{line}\n", findings)
    assert findings.conclude() == (0 if is_clean else 1)
