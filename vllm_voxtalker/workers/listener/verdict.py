"""Decides which words are in doubt, by what speaks for or against each token of the text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_voxtalker.workers.listener.estimate import FRAME_SECONDS, weigh
from vllm_voxtalker.workers.listener.forcing import REACH, Evidence
from vllm_voxtalker.workers.listener.heard import Fault, FaultAt, Span
from vllm_voxtalker.workers.listener.spelling import Spelling, is_phonetic, is_tag

Values = NDArray[np.floating]

_UNLIKELY = -12  # no log-probability counts for more
_BRIEF_SECONDS = 0.08  # keeps the ratios of short words' lengths steady
_UNHEEDED_FRAMES = 18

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


class Signs(NamedTuple):
    """Each has a value for each token.

    Attributes:
        odds: Its log-odds when Whisper has seen the text. That forgives names and spellings.
        cold: Its log-probability when Whisper has not.
        earlier: How likely one of the text's earlier tokens is in its place.
        later: The same for a later one.
        length: The log of its word's sound over what the spelling would take.
        longest: The greater of that and the word's before it.
        unheeded: How little attention any token pays to the piece's most neglected sound.
    """

    odds: Values
    cold: Values
    earlier: Values
    later: Values
    length: Values
    longest: Values
    unheeded: Values
    is_first: Values
    is_end: Values


def _signs_of(
    spelling: Spelling, sounding: NDArray[np.bool_], evidence: Evidence, times: list[Span]
) -> tuple[NDArray[np.int64], Signs]:
    """Also the index of each token's word. The end counts as the last word's."""
    tokens = np.flatnonzero([*spelling.is_spoken, True])
    words = np.array([*spelling.places, spelling.places[tokens[-2]]])[tokens].astype(int)
    sure = np.minimum(evidence.prompted[tokens, REACH], -1e-3)
    lengths = _lengths(spelling, sounding, times)
    before = np.append(np.maximum(words[:-1] - 1, 0), words[-1])
    order = np.arange(len(tokens))
    has_tags = any(map(is_tag, spelling.words))  # whose sounds no token accounts for
    return words, Signs(
        np.maximum(sure - np.log(-np.expm1(sure)), _UNLIKELY),
        np.maximum(evidence.cold[tokens, REACH], _UNLIKELY),
        *_rivals(spelling, evidence, tokens),
        lengths[words],
        np.maximum(lengths[words], lengths[before]),
        np.full(len(tokens), 0 if has_tags else _unheeded(evidence, tokens[:-1], sounding)),
        1.0 * (order == 0),
        1.0 * (order == order[-1]),
    )


def _lengths(spelling: Spelling, sounding: NDArray[np.bool_], times: list[Span]) -> Values:
    sound = np.append(0, sounding.cumsum()) * FRAME_SECONDS
    frames = np.round(np.array(times) / FRAME_SECONDS).astype(int).clip(0, len(sounding))
    seconds = sound[frames[:, 1]] - sound[frames[:, 0]]
    weights = np.array([weigh(word) for word in spelling.words])
    usual = np.median((seconds / weights)[seconds > 0]) * weights
    return np.log((seconds + _BRIEF_SECONDS) / (usual + _BRIEF_SECONDS))


def _rivals(
    spelling: Spelling, evidence: Evidence, tokens: NDArray[np.int64]
) -> tuple[Values, Values]:
    ids, is_spoken = np.array([*spelling.ids, -1]), np.array([*spelling.is_spoken, True])
    places = (tokens[:, None] + np.arange(-REACH, REACH + 1)).clip(-1, len(ids) - 1)
    is_rival = (places >= 0) & is_spoken[places] & (ids[places] != ids[tokens, None])
    # Where the text itself repeats a word, Whisper expects what followed it the first time.
    bare = [spelling.words[int(place)].strip(" ,.").casefold() for place in spelling.places]
    led_by = np.array(["", *bare])
    is_rival[:, : REACH - 1] &= led_by[places[:, : REACH - 1]] != led_by[tokens, None]
    passes = evidence.cold, evidence.prompted
    both = sum(np.maximum(scores[tokens], _UNLIKELY) for scores in passes)
    both = np.where(is_rival, both, 2 * _UNLIKELY)
    return both[:, :REACH].max(1), both[:, REACH + 1 :].max(1)


def _unheeded(evidence: Evidence, tokens: NDArray[np.int64], sounding: NDArray[np.bool_]) -> float:
    paid = np.log(evidence.attention[tokens][:, np.flatnonzero(sounding)].sum(0) + 1e-5)
    means = np.convolve(paid, np.full(_UNHEEDED_FRAMES, 1 / _UNHEEDED_FRAMES), "valid")
    return float(np.median(means) - means.min())


def judge(
    spelling: Spelling, sounding: NDArray[np.bool_], evidence: Evidence, times: list[Span]
) -> tuple[list[FaultAt], float]:
    """The doubts, and the score of `Hearing`."""
    spoken = np.flatnonzero(spelling.is_spoken)
    if not len(spoken):
        return [], 0.0
    if not sounding.any():
        missing = sorted({int(spelling.places[token]) for token in spoken})
        return [FaultAt("missing", word) for word in missing], NOTHING_HEARD
    words, signs = _signs_of(spelling, sounding, evidence, times)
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
    doubts = (
        FaultAt(fault, word) for word in words[(sums.max(0) > 0) & (faults == fault)].tolist()
    )
    return list(dict.fromkeys(doubts)), -float(np.logaddexp(0, sums.max()))


def _is_beyond_judging(spelling: Spelling) -> NDArray[np.bool_]:
    """For each word. Whisper can't read phonemes or tags, which also unsettle their neighbours."""
    is_odd = np.pad([is_phonetic(word) or is_tag(word) for word in spelling.words], 1)
    return is_odd[:-2] | is_odd[1:-1] | is_odd[2:]
