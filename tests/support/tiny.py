"""The tiny checkpoint, and a judge that reads its speech back as words."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

DATA = Path(__file__).resolve().parents[1] / "data"
TINY = str(DATA / "tiny-voxcpm2")
TEMPLATES = DATA / "tiny-words.npz"
RATE = 48_000
PATCH = 7_680
VOICES = ("low", "medium", "high")

_FRAMES, _BANDS = 4, 40
_EDGES = np.unique(np.geomspace(3, 140, _BANDS + 12).astype(int))  # 25 Hz bins, up to 3.5 kHz


class Heard(NamedTuple):
    words: list[str]
    voices: list[str]  # of each word

    @property
    def text(self):
        return " ".join(self.words)


def spectra(samples):
    """Log band levels, [patches, features], within the band of a telephone."""
    frames = samples.reshape(-1, _FRAMES, PATCH // _FRAMES)
    power = np.abs(np.fft.rfft(frames * np.hanning(frames.shape[2]))) ** 2
    bands = np.add.reduceat(power, _EDGES, axis=2)[:, :, :-1]
    return np.log(np.sqrt(bands) + 0.3).reshape(len(frames), -1)


@cache
def _templates():
    """(voice, word) -> its spectra, from the clips that the checkpoint was trained on."""
    with np.load(TEMPLATES) as stored:
        return {tuple(key.split()): stored[key].astype(np.float32) for key in stored.files}


def vocabulary():
    return [word for voice, word in _templates() if voice == "medium"]


def patches_of(text):
    """The exact length of an utterance of known words."""
    words = "".join(c if c.isalpha() else " " for c in text.lower()).split()
    return max(4, sum(len(_templates()["medium", word]) for word in words))


def hear(samples, rate=RATE):
    """The closest run of training clips. `samples` must start on a patch, at normal speed."""
    samples = soxr.resample(samples, rate, RATE) if rate != RATE else samples
    count = round(len(samples) / PATCH)
    given = spectra(np.pad(samples, (0, PATCH))[: count * PATCH])
    options = {**_templates(), None: spectra(np.zeros(PATCH))}
    best = [(0.0, ())]
    for end in range(1, count + 1):
        paths = (
            (best[start][0] + np.linalg.norm(given[start:end] - template, axis=1).sum(), start, key)
            for key, template in options.items()
            if (start := end - len(template)) >= 0
        )
        cost, start, key = min(paths, key=lambda path: path[0])
        best.append((cost, (*best[start][1], key)))
    said = [key for key in best[-1][1] if key is not None]
    return Heard([word for _, word in said], [voice for voice, _ in said])
