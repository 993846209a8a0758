"""Decides which words are in doubt."""

import numpy as np
from numpy.typing import NDArray

from vllm_voxtalker.workers.listener.heard import Doubt, Fault, Span
from vllm_voxtalker.workers.listener.judging.evidence import Evidence
from vllm_voxtalker.workers.listener.judging.signs import signs_of
from vllm_voxtalker.workers.listener.spelling import Spelling, is_phonetic, is_tag

NOTHING_HEARD = -100.0
_HURRIED = -0.5  # as `Signs.length`

# For each fault, a constant and the weight of each of `Signs`. A token is in doubt where the sum is
# above 0. docs/listening.md says how they were fitted.
_DETECTORS: dict[Fault, tuple[float, dict[str, float]]] = {
    "missing": (
        -0.26,
        {"odds": -0.87, "cold": -0.54, "later": 0.34, "length": -2.81, "is_first": -1.68},
    ),
    "repeated": (2.22, {"earlier": 0.52, "longest": 4.85}),
    "invented": (
        -3.87,
        {"odds": -0.98, "cold": -0.32, "longest": 1.91, "unheeded": 0.94}
        | {"is_first": -2.54, "is_end": 1.74},
    ),
}


def judge(
    spelling: Spelling, sounding: NDArray[np.bool_], evidence: Evidence, times: list[Span]
) -> tuple[list[Doubt], float]:
    """The doubts, and the score of `Hearing`."""
    spoken = np.flatnonzero(spelling.is_spoken)
    if not len(spoken):
        return [], 0.0
    if not sounding.any():
        missing = sorted({int(spelling.places[token]) for token in spoken})
        return [Doubt("missing", word) for word in missing], NOTHING_HEARD
    words, signs = signs_of(spelling, sounding, evidence, times)
    sums = np.array(
        [
            constant + sum(weight * getattr(signs, name) for name, weight in weights.items())
            for constant, weights in _DETECTORS.values()
        ]
    )
    sums[:, _is_beyond_judging(spelling)[words]] = -np.inf
    # An unlikely token fits both, but beside a word with hardly any sound, speech is lacking.
    faults = np.array(list(_DETECTORS))[sums.argmax(0)]
    shortest = np.minimum(signs.length, np.append(signs.length[1:], 0))
    faults[(faults == "invented") & (shortest < _HURRIED)] = "missing"
    repeats = sums[list(_DETECTORS).index("repeated")] > 0
    faults[(faults == "invented") & repeats] = "repeated"  # which says more
    # One fault upsets the signs of the others, so only the clearest is named.
    fault = faults[sums.max(0).argmax()].item()
    doubts = (Doubt(fault, word) for word in words[(sums.max(0) > 0) & (faults == fault)].tolist())
    return list(dict.fromkeys(doubts)), -float(np.logaddexp(0, sums.max()))


def _is_beyond_judging(spelling: Spelling) -> NDArray[np.bool_]:
    """For each word. Whisper can't read phonemes or tags, which also unsettle their neighbours."""
    is_odd = np.pad([is_phonetic(word) or is_tag(word) for word in spelling.words], 1)
    return is_odd[:-2] | is_odd[1:-1] | is_odd[2:]
