"""How many API workers and encoder processes a host can run."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# API workers and encoders together, which is enough for the fastest card on a slow CPU.
_CORES_FOR_AN_ENGINE = 12
_ENCODERS_FOR_A_WORKER = 2
# Of the host's memory. An engine's share covers the main process and the listener too.
_ENGINE_BYTES = 8 << 30
_WORKER_BYTES = 2 << 30


def api_worker_count(cores: int, memory: int, engines: int, encoders: int | None = None) -> int:
    """`encoders` is for each worker, if the user has set it."""
    cores_each = 1 + max(encoders or 0, _ENCODERS_FOR_A_WORKER)
    by_memory = (memory - engines * _ENGINE_BYTES) // _WORKER_BYTES
    return max(1, min(_front_end_cores(cores, engines) // cores_each, by_memory))


def pool_size(cores: int, api_workers: int, engines: int) -> int:
    """For each API worker. Engines and API workers keep a core each."""
    return max(1, _front_end_cores(cores, engines) // api_workers - 1)


def _front_end_cores(cores: int, engines: int) -> int:
    return min(cores - engines, _CORES_FOR_AN_ENGINE * engines)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that this process may run on, or fewer if a container's quota says so."""
    if not hasattr(os, "sched_getaffinity"):  # macOS and Windows
        return os.cpu_count() or 1
    quotas = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    cores = (math.ceil(quota / period) for quota, period in quotas)
    return min([len(os.sched_getaffinity(0)), *cores])


def usable_memory(available: int, root: Path = Path("/")) -> int:
    """The bytes that the host has `available`, or fewer if a container's limit says so."""
    limits = _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([available, *(limit for (limit,) in limits)])


def _limits(root: Path, controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group and each above it."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", v2
        elif controller in controllers.split(","):
            mount, files = f"sys/fs/cgroup/{controller}", v1
        else:
            continue
        path = Path(group.lstrip("/"))
        for folder in (root / mount / part for part in (path, *path.parents)):
            with suppress(OSError):
                numbers = " ".join((folder / file).read_text() for file in files).split()
                if numbers[0] not in ("max", "-1"):
                    yield list(map(int, numbers))
