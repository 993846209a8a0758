import os

import pytest

from vllm_voxtalker.workers.sizing import pool_size, usable_cores


@pytest.mark.parametrize(
    ("cores", "api_workers", "engines", "size"),
    [(1, 1, 1, 1), (2, 1, 1, 1), (4, 1, 1, 2), (16, 1, 1, 11), (64, 4, 1, 2), (64, 4, 4, 11)],
)
def test_pool_size(cores, api_workers, engines, size):
    assert pool_size(cores, api_workers, engines) == size


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/pod/box", {"pod/cpu.max": "250000 100000\n", "pod/box/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 16),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("1:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_a_containers_quota_limits_the_cores(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
