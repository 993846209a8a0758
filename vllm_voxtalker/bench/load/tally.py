"""Sums up a scenario's requests, and holds them against the same requests made alone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vllm_voxtalker.bench.client import Call
from vllm_voxtalker.bench.load.judges import Judge
from vllm_voxtalker.bench.load.pool import PooledRequest

# A baseline that is mostly wrong would excuse any fault under load.
MIN_RIGHT_ALONE = 0.75
_SHOWN = 6


@dataclass(frozen=True)
class JudgedCall:
    request: PooledRequest
    call: Call
    samples: int
    fault: str | None

    @property
    def is_whole(self) -> bool:
        return not self.call.hung_up and self.call.error is None


Baseline = dict[PooledRequest, JudgedCall]


@dataclass(frozen=True)
class Tally:
    is_met: bool
    summary: str
    examples: list[str]


def tally(takes: list[JudgedCall], baseline: Baseline | None, judge: Judge) -> Tally:
    """With no baseline, the takes are those made alone."""
    whole = [take for take in takes if take.is_whole]
    errors = [take.call.error for take in takes if take.call.error]
    faults = [f"{take.request} {take.fault}" for take in whole if take.fault]
    if baseline is None:
        allowed = int((1 - MIN_RIGHT_ALONE) * len(whole))
        against = f"{allowed} allowed"
    else:
        wrong_alone = {request for request, take in baseline.items() if take.fault}
        usual = sum(take.request in wrong_alone for take in whole)
        allowed = usual + int(judge.margin(len(whole), len(wrong_alone), len(baseline)))
        against = f"{usual} if alone, {allowed} allowed"
    summary = f"{len(takes)} requests, {len(errors)} failed, "
    if left := [take.call for take in takes if take.call.hung_up]:
        early = sum(call.first_audio is None for call in left)
        summary += f"{len(left)} hung up ({early} before any audio), "
    summary += f"{len(faults)} of {len(whole)} clips wrong ({against})"
    is_met = bool(whole) and not errors and len(faults) <= allowed
    return Tally(is_met, summary, [*commonest(errors), *commonest(faults)])


def commonest(lines: Iterable[str]) -> list[str]:
    counts = Counter(lines)
    shown = [f"{count} x {line[:300]}" for line, count in counts.most_common(_SHOWN)]
    return shown + [f"and {len(counts) - _SHOWN} other kinds"] * (len(counts) > _SHOWN)


def describe_overlap(calls: list[Call], everyone: list[Call]) -> str:
    """Counts `everyone`'s requests that were open, and those past their first audio."""
    opened = _at_once([(call.began, call.ended) for call in everyone], [c.began for c in calls])
    speaking = _at_once(
        [(call.first_audio, call.ended) for call in everyone if call.first_audio],
        [call.first_audio for call in calls if call.first_audio],
    )
    return (
        f"open at once {opened.mean():.1f} (peak {opened.max()}), "
        f"streaming at once {speaking.mean():.1f} (peak {speaking.max()})"
    )


def _at_once(spans: list[tuple[float, float]], moments: list[float]) -> np.ndarray:
    if not moments:
        return np.zeros(1, int)
    starts, ends = np.sort(np.array(spans), axis=0).T
    return np.searchsorted(starts, moments, "right") - np.searchsorted(ends, moments, "left")
