"""Word times with no model: the sound is shared out by spelling, and pauses fall between words."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from vllm_voxtalker.audio.prepare.activity import runs_of
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.listener.heard import Span

FRAME_SECONDS = 0.02  # as Whisper's

_BELOW_PEAK = 10 ** (-30 / 10)  # in power
_SILENCE = 10 ** (-70 / 10)

LETTERS_A_SECOND = 16  # as `weigh` counts them, at an ordinary pace

_PAUSE_FRAMES = 4
# In letters of an alphabet.
_WEIGHTS = (
    (regex.compile(r"[\p{Nd}\p{Sc}%]"), 5),
    (regex.compile(r"\p{Han}"), 3),
    (regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}]"), 2),
    (regex.compile(r"[\p{L}\p{M}]"), 1),
)
_ANY_WORD = 1.5
_ENDS_A_PHRASE = regex.compile(r"[\p{Terminal_Punctuation}—–…]\p{P}*$")
_PULL_OF_PUNCTUATION = 12  # in letters


def levels(audio: Audio) -> NDArray[np.float32]:
    """The power of each whole frame."""
    size = audio.sample_rate * FRAME_SECONDS
    if size.is_integer():
        frames = audio.samples[: len(audio.samples) // int(size) * int(size)].reshape(-1, int(size))
    else:
        starts = (np.arange(int(len(audio.samples) / size)) * size).astype(int)
        frames = audio.samples[starts[:, None] + np.arange(int(size))]
    return np.einsum("ij,ij->i", frames, frames) / frames.shape[1]


def sounding(audio: Audio) -> NDArray[np.bool_]:
    """For each frame, by its level alone. Steady noise under the speech counts as silence."""
    power = levels(audio)
    if not len(power):
        return np.zeros(0, bool)
    ranked = np.sort(power)
    floor, peak = ranked[len(power) // 50], ranked[-1 - len(power) // 50]
    return power > max(_SILENCE, peak * _BELOW_PEAK, min(4 * floor, peak / 30))


@lru_cache(maxsize=1 << 12)
def weigh(word: str) -> float:
    """About how many letters' time it takes to say."""
    weights = (next((w for kind, w in _WEIGHTS if kind.match(each)), 0) for each in word)
    return _ANY_WORD + sum(weights)


def estimate_times(audio: Audio, words: Sequence[str]) -> list[Span]:
    """One for each word, in order. A piece takes a fraction of a millisecond."""
    runs = runs_of(sounding(audio), bridge=_PAUSE_FRAMES - 1)
    stretches: Sequence[tuple[float, float]] = runs or [(0, audio.seconds / FRAME_SECONDS)]
    sound = [0, *accumulate(end - start for start, end in stretches)]
    letters = [0, *accumulate(map(weigh, words))]
    pulls = [_PULL_OF_PUNCTUATION * bool(_ENDS_A_PHRASE.search(word)) for word in words]

    # Each part is some words and the stretches that say them. Its longest pause divides it.
    times: list[Span] = []
    parts = [(0, len(words), 0, len(stretches))] if words else []
    while parts:
        first, last, low, high = parts.pop()
        weight = letters[last] - letters[first]
        if last - first == 1 or high - low == 1:
            begin, length = stretches[low][0], stretches[high - 1][1] - stretches[low][0]
            shares = ((at - letters[first]) / weight for at in letters[first : last + 1])
            edges = (round((begin + share * length) * FRAME_SECONDS, 3) for share in shares)
            times += (Span(*pair) for pair in pairwise(edges))
            continue
        pause = max(range(low + 1, high), key=lambda at: stretches[at][0] - stretches[at - 1][1])
        due = letters[first] + weight * (sound[pause] - sound[low]) / (sound[high] - sound[low])
        near = bisect_left(letters, due, first + 1, last - 1)
        choices = range(max(first + 1, near - 4), min(last, near + 4))
        word = min(choices, key=lambda at: abs(letters[at] - due) - pulls[at - 1])
        if last - first == high - low:  # each word stands alone
            word = first + pause - low
        parts += [(word, last, pause, high), (first, word, low, pause)]
    return times
