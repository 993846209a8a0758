"""Reads the test checkpoint's speech back as words, by matching the clips it was trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from vllm_voxtalker.audio.waveform import Samples

RATE = 48_000
PATCH = 7_680
VOICES = ("low", "medium", "high")

_MIN_PATCHES = 4
_FRAMES, _BANDS = 4, 40
_EDGES = np.unique(np.geomspace(3, 140, _BANDS + 12).astype(int))  # 25 Hz bins, up to 3.5 kHz
_WINDOW = np.hanning(PATCH // _FRAMES)


class TemplateMatch(NamedTuple):
    words: list[str]
    voices: list[str]  # of each word

    @property
    def text(self) -> str:
        return " ".join(self.words)


def spectra(samples: Samples) -> np.ndarray:
    """Log band levels, [patches, features], within the band of a telephone."""
    frames = samples.reshape(-1, _FRAMES, PATCH // _FRAMES)
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, :, : _EDGES[-1]]) ** 2
    bands = np.add.reduceat(power, _EDGES[:-1], axis=2)
    return np.log(np.sqrt(bands) + 0.3).reshape(len(frames), _FRAMES * (len(_EDGES) - 1))


class Matcher:
    def __init__(self, file: Path) -> None:
        """`file` is an .npz that maps "VOICE WORD" to the `spectra` of that clip."""
        with np.load(file) as stored:
            clips = {key: stored[key] for key in stored.files}
        self._word_patches = {key.split()[1]: len(clip) for key, clip in clips.items()}
        clips[""] = spectra(np.zeros(PATCH, np.float32))
        self._clips, self._keys = clips, list(clips)
        self._lengths = np.array([len(clip) for clip in clips.values()])
        self._last_rows = np.cumsum(self._lengths) - 1
        self._rows = np.concatenate(list(clips.values()), dtype=np.float64)
        self._row_energy = (self._rows**2).sum(1)

    def vocabulary(self) -> list[str]:
        return list(self._word_patches)

    def patches_of(self, text: str) -> int:
        """The exact length of an utterance of known words."""
        words = "".join(c if c.isalpha() else " " for c in text.lower()).split()
        return max(_MIN_PATCHES, sum(self._word_patches[word] for word in words))

    def misfit(self, samples: Samples, words: list[str], voice: str) -> np.ndarray:
        """How far each patch is from the training clips of `words`, which it is as long as."""
        wanted = np.concatenate([self._clips[f"{voice} {word}"] for word in words])
        return np.linalg.norm(spectra(samples) - wanted, axis=1)

    def hear(self, samples: Samples, rate: int = RATE) -> TemplateMatch:
        """The closest run of training clips. `samples` must start on a patch, at normal speed."""
        samples = soxr.resample(samples, rate, RATE) if rate != RATE else samples
        count = round(len(samples) / PATCH)
        given = spectra(np.pad(samples, (0, PATCH))[: count * PATCH])
        squares = (given**2).sum(1)[:, None] + self._row_energy - 2 * given @ self._rows.T

        # cost[r] is that of the best reading so far whose latest patch matches template row r.
        cost, best, endings = np.full(len(self._rows), np.inf), 0.0, []
        first_rows = self._last_rows - self._lengths + 1
        for distances in np.sqrt(squares.clip(0)):
            cost[1:] = cost[:-1]
            cost[first_rows] = best
            cost += distances
            endings.append(int(cost[self._last_rows].argmin()))
            best = cost[self._last_rows[endings[-1]]]

        said: list[list[str]] = []
        while count:
            clip = endings[count - 1]
            count -= self._lengths[clip]
            if self._keys[clip]:
                said.insert(0, self._keys[clip].split())
        return TemplateMatch([word for _, word in said], [voice for voice, _ in said])
