"""Follows the memory of a server's processes through a soak."""

from contextlib import suppress
from dataclasses import dataclass

import psutil
import pynvml

from vllm_voxtalker.bench.findings import Findings

# Memory swings with the batch, and caches fill at first, but only a leak lifts the lowest of the
# last readings above the highest of the first.
TENTHS = 3
# Over the 5,000 requests in between this is 13 KiB each, less than one patch's audio.
TOLERANCE_MIB = 64

_MIB = 2**20


@dataclass(frozen=True)
class Reading:
    resident: dict[int, float]  # MiB by pid, for the server's processes
    gpu: dict[int, float]  # the same, for every process that NVML gives a figure for
    gpu_problem: str | None


class MemoryWatch:
    def __init__(self, pid: int) -> None:
        root = psutil.Process(pid)
        self._processes = [root, *root.children(recursive=True)]
        self._names = {process.pid: process.name() for process in self._processes}
        self.readings: list[Reading] = []

    def read(self) -> None:
        resident = {}
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):  # a death is reported by the requests that fail
                resident[process.pid] = process.memory_info().rss / _MIB
        try:
            self.readings.append(Reading(resident, _gpu_memory(), None))
        except pynvml.NVMLError as error:
            self.readings.append(Reading(resident, {}, f"NVML says {str(error)!r}"))

    def report(self, findings: Findings) -> None:
        if len(self.readings) < 2 * TENTHS:
            measured = f"the soak reached only {len(self.readings)} of its tenths"
            findings.require("flat memory", False, measured)
            return
        self._require_flat(findings, "flat resident memory", [r.resident for r in self.readings])

        gpu = [reading.gpu for reading in self.readings]
        ours = [{pid: mib for pid, mib in each.items() if pid in self._names} for each in gpu]
        if all(ours):
            self._require_flat(findings, "flat GPU memory", ours)
            return
        problem = next((r.gpu_problem for r in self.readings if r.gpu_problem), None)
        reason = problem or (
            f"NVML has no figure for the server's pids {sorted(self._names)}, "
            "as happens on a CPU, or in a container with pids of its own"
        )
        findings.not_measurable("flat GPU memory", reason, self._series(gpu))

    def _require_flat(self, findings: Findings, name: str, usage: list[dict[int, float]]) -> None:
        totals = [sum(each.values()) for each in usage]
        warm, last = max(totals[:TENTHS]), min(totals[-TENTHS:])
        measured = (
            f"up to {warm:.0f} MiB in the soak's first {TENTHS} tenths, down to {last:.0f} in its "
            f"last {TENTHS} ({last - warm:+.0f}, at most +{TOLERANCE_MIB})"
        )
        findings.require(name, last - warm <= TOLERANCE_MIB, measured, self._series(usage))

    def _series(self, usage: list[dict[int, float]]) -> list[str]:
        return [
            f"pid {pid} ({self._names.get(pid, 'unknown')}), MiB at each tenth: "
            + " ".join(f"{each[pid]:.0f}" if pid in each else "-" for each in usage)
            for pid in sorted({pid for each in usage for pid in each})
        ]


def _gpu_memory() -> dict[int, float]:
    pynvml.nvmlInit()
    try:
        usage: dict[int, float] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
                if process.usedGpuMemory:
                    usage[process.pid] = usage.get(process.pid, 0) + process.usedGpuMemory / _MIB
        return usage
    finally:
        pynvml.nvmlShutdown()
