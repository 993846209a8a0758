import os

import pytest

from vllm_voxtalker.workers.sizing import api_worker_count, pool_size, usable_cores, usable_memory


@pytest.mark.parametrize(
    ("cores", "api_workers", "engines", "size"),
    [(1, 1, 1, 1), (2, 1, 1, 1), (4, 1, 1, 2), (16, 1, 1, 11), (64, 4, 1, 2), (64, 4, 4, 11)],
)
def test_pool_size(cores, api_workers, engines, size):
    assert pool_size(cores, api_workers, engines) == size


@pytest.mark.parametrize(
    ("cores", "gib", "engines", "encoders", "workers"),
    [
        *((cores, 128, 1, None, 1) for cores in (1, 2, 4, 6)),
        (8, 32, 1, None, 2),
        (16, 128, 1, None, 4),
        (192, 2000, 1, None, 4),
        (192, 2000, 8, None, 32),
        (16, 12, 1, None, 2),
        (16, 6, 1, None, 1),
        (16, 128, 1, 11, 1),
        (16, 128, 1, 1, 4),
    ],
)
def test_api_worker_count(cores, gib, engines, encoders, workers):
    assert api_worker_count(cores, gib << 30, engines, encoders) == workers


def write_groups(root, groups, files):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("groups", "files", "memory"),
    [
        ("0::/pod/box", {"pod/memory.max": "300\n", "pod/box/memory.max": "max\n"}, 300),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": "200\n"}, 200),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 1000),
    ],
)
def test_a_containers_limit_bounds_the_memory(groups, files, memory, tmp_path):
    write_groups(tmp_path, groups, files)
    assert usable_memory(1000, tmp_path) == memory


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
    write_groups(tmp_path, groups, files)
    assert usable_cores(tmp_path) == cores
