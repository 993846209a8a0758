"""The listener in the caller's own process and thread: for its worker, and for offline work."""

from collections.abc import Generator, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.text.words import SPOKEN, split_words
from vllm_voxtalker.workers.listener.alignment import time_words
from vllm_voxtalker.workers.listener.estimate import (
    FRAME_SECONDS,
    LETTERS_A_SECOND,
    estimate_times,
    levels,
    sounding,
    weigh,
)
from vllm_voxtalker.workers.listener.forcing import ForcedRow, Forcing, window_for
from vllm_voxtalker.workers.listener.heard import FaultAt, Hearing, Span
from vllm_voxtalker.workers.listener.spelling import Spelling, is_legible, is_unspaced, spell
from vllm_voxtalker.workers.listener.verdict import NOTHING_HEARD, judge
from vllm_voxtalker.workers.listener.whisper import RATE, Whisper

_MOST_SECONDS = 20  # whose text fits the decoder twice over in most scripts
_LEAST_TO_CUT_SECONDS = 5
_MOST_LETTERS_A_SECOND = 3 * LETTERS_A_SECOND
_UNCHECKED = -1.0  # as `Hearing.score`
_MARGIN_FRAMES = 10
_LEAST_FRAMES = 5


class Prepared(NamedTuple):
    row: ForcedRow
    spelling: Spelling
    sounding: NDArray[np.bool_]


class Recogniser:
    def __init__(self, name: str, device: str) -> None:
        self._whisper = Whisper(name, device)
        self._tokenizer = self._whisper.processor.tokenizer.backend_tokenizer
        self._forcing = Forcing(self._whisper)

    def hear(self, takes: Sequence[tuple[Audio, Sequence[str]]]) -> list[Hearing]:
        """Each take is audio and its words, which keep their case and punctuation."""
        pieces = [self.prepare(*take) for take in takes]
        short = iter(self.hear_batch([piece for piece in pieces if piece is not None]))
        return [
            cast(Hearing, [*self.in_steps(*take)][-1]) if piece is None else next(short)
            for take, piece in zip(takes, pieces, strict=True)
        ]

    def prepare(self, audio: Audio, words: Sequence[str]) -> Prepared | None:
        """None if it is too long for a window, or in a script that Whisper can't check."""
        spelling = spell(words, self._tokenizer)
        window = window_for(audio.seconds, len(spelling.ids))
        if window is None or not is_legible("".join(words)):
            return None
        audio = resample(audio, RATE)
        return Prepared(ForcedRow(audio.samples, spelling.ids, window), spelling, sounding(audio))

    def hear_batch(self, pieces: Sequence[Prepared]) -> list[Hearing]:
        hearings = []
        found = self._forcing([piece.row for piece in pieces])
        for (_, spelling, sound), evidence in zip(pieces, found, strict=True):
            times = time_words(spelling, sound, evidence)
            hearings.append(Hearing(times, *judge(spelling, sound, evidence, times)))
        return hearings

    def in_steps(self, audio: Audio, words: Sequence[str] | None) -> Iterator[Hearing | str | None]:
        """For audio of any length. Gives None after each window's work, and then the result.

        With no `words`, that is a transcript.
        """
        if words is not None and not is_legible("".join(words)):
            yield _unheard(audio, words)
            return
        parts, texts = yield from self._transcribe_parts(resample(audio, RATE))
        if words is None:
            yield "".join(
                text if is_unspaced(text) else f" {text}" for text in texts if text
            ).strip()
        else:
            parts = parts or [(0.0, Audio(np.zeros(0, np.float32), RATE))]
            firsts = _share_out(words, texts)
            shares = [words[first:last] for first, last in pairwise(firsts)]
            hearing = yield from self._hear_parts(parts, shares)
            # One part with too many words shows that they were shared out wrongly.
            yield hearing if hearing.is_checked else _unheard(audio, words)

    def _transcribe_parts(
        self, audio: Audio
    ) -> Generator[None, None, tuple[list[tuple[float, Audio]], list[str]]]:
        """A part with more tokens than a window holds is cut again."""
        waiting, parts, texts = list(_stretches(audio, _MOST_SECONDS)), [], []
        while waiting:
            start, part = waiting.pop(0)
            text = self._whisper.transcribe(part)
            tokens = len(spell(split_words(text), self._tokenizer).ids)
            if part.seconds > _LEAST_TO_CUT_SECONDS and window_for(part.seconds, tokens) is None:
                shorter = _stretches(part, part.seconds * 2 / 3)
                waiting[:0] = [(start + offset, each) for offset, each in shorter]
            else:
                parts.append((start, part))
                texts.append(text)
            yield None
        return parts, texts

    def _hear_parts(
        self, parts: list[tuple[float, Audio]], shares: list[Sequence[str]]
    ) -> Generator[None, None, Hearing]:
        times: list[Span] = []
        doubts: list[FaultAt] = []
        score = 0.0
        for (offset, part), share in zip(parts, shares, strict=True):
            if (piece := self.prepare(part, share)) is not None:
                (hearing,) = self.hear_batch([piece])
            else:
                hearing = _unheard(part, share)
            doubts += (FaultAt(fault, len(times) + word) for fault, word in hearing.doubts)
            times += (Span(*(round(offset + at, 3) for at in span)) for span in hearing.times)
            score = min(score, hearing.score)
            yield None
        return Hearing(times, doubts, score)


def _unheard(audio: Audio, words: Sequence[str]) -> Hearing:
    """Without Whisper, the one fault that shows is far too little sound for the words."""
    times, seconds = estimate_times(audio, words), sounding(audio).sum() * FRAME_SECONDS
    if sum(map(weigh, words)) > _MOST_LETTERS_A_SECOND * seconds:
        return Hearing(times, [FaultAt("missing", at) for at in range(len(words))], NOTHING_HEARD)
    return Hearing(times, [FaultAt("unchecked", 0)], _UNCHECKED)


def _stretches(audio: Audio, seconds: float) -> Iterator[tuple[float, Audio]]:
    """Each with its start. They end at the quietest moment, and leave out long silences."""
    power = np.convolve(np.append(levels(audio), 0), np.ones(_MARGIN_FRAMES))[_MARGIN_FRAMES // 2 :]
    frames, end, most = np.flatnonzero(sounding(audio)), 0, round(seconds / FRAME_SECONDS)
    while len(frames):
        start = max(end, int(frames[0]) - _MARGIN_FRAMES)
        end = start + most
        if end <= frames[-1]:
            end -= int(power[end - most // 2 : end][::-1].argmin())
        inside, frames = frames[frames < end], frames[frames >= end]
        if len(inside) >= _LEAST_FRAMES:
            end = min(end, int(inside[-1]) + _MARGIN_FRAMES)
            first, last = (round(at * FRAME_SECONDS * audio.sample_rate) for at in (start, end))
            yield start * FRAME_SECONDS, Audio(audio.samples[first:last], audio.sample_rate)


def _share_out(words: Sequence[str], transcripts: Sequence[str]) -> list[int]:
    """The first word of each stretch, and then the count of words. It matches letters."""
    given, heard = ([_letters(text) for text in texts] for texts in (words, transcripts))
    given_ends, heard_ends = (np.cumsum([0, *map(len, texts)]) for texts in (given, heard))
    steps = Levenshtein.opcodes("".join(heard), "".join(given))
    cuts = np.interp(
        heard_ends[1:-1],
        [0, *(step.src_end for step in steps)],
        [0, *(step.dest_end for step in steps)],
    )
    return [0, *(int(np.abs(given_ends - cut).argmin()) for cut in cuts), len(words)]


def _letters(text: str) -> str:
    return "".join(SPOKEN.findall(text.casefold()))
