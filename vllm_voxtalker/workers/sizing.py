"""How many encoder processes a host has room for."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# API workers and encoders together, which is enough for the fastest card on a slow CPU.
_CORES_FOR_AN_ENGINE = 12


def pool_size(cores: int, api_workers: int, engines: int) -> int:
    """For each API worker. Engines and API workers keep a core each."""
    front_end = min(cores - engines, _CORES_FOR_AN_ENGINE * engines)
    return max(1, front_end // api_workers - 1)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that this process may run on, or fewer if a container's quota says so."""
    if not hasattr(os, "sched_getaffinity"):  # macOS and Windows
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for this process's control group and each above it."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        path = Path(group.lstrip("/"))
        for folder in (root / mount / part for part in (path, *path.parents)):
            with suppress(OSError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)
