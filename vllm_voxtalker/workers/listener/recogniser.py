"""The listener in the caller's own process and thread: for its worker, and for offline work."""

from collections.abc import Generator, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.listener.activity import sounding
from vllm_voxtalker.workers.listener.estimate import estimate_times
from vllm_voxtalker.workers.listener.forcing import Forcing, Row, window_for
from vllm_voxtalker.workers.listener.heard import Doubt, Hearing, Span, Transcript
from vllm_voxtalker.workers.listener.judging.alignment import time_words
from vllm_voxtalker.workers.listener.judging.evidence import Evidence
from vllm_voxtalker.workers.listener.judging.verdict import NOTHING_HEARD, judge
from vllm_voxtalker.workers.listener.spelling import Spelling, is_unspaced, spell, split_words
from vllm_voxtalker.workers.listener.stretches import share_out, stretches
from vllm_voxtalker.workers.listener.whisper import RATE, Whisper


class Piece(NamedTuple):
    row: Row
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

    def transcribe(self, audio: Audio) -> Transcript:
        return cast(Transcript, [*self.in_steps(audio, None)][-1])

    def prepare(self, audio: Audio, words: Sequence[str]) -> Piece | None:
        """None if it is too long for a window."""
        spelling = spell(words, self._tokenizer)
        if (window := window_for(audio.seconds, len(spelling.ids))) is None:
            return None
        audio = resample(audio, RATE)
        return Piece(Row(audio.samples, spelling.ids, window), spelling, sounding(audio))

    def examine(self, pieces: Sequence[Piece]) -> list[Evidence]:
        return self._forcing([piece.row for piece in pieces])

    def hear_batch(self, pieces: Sequence[Piece]) -> list[Hearing]:
        return list(map(conclude, pieces, self.examine(pieces)))

    def in_steps(
        self, audio: Audio, words: Sequence[str] | None
    ) -> Iterator[Hearing | Transcript | None]:
        """For audio of any length. Gives None after each window's work, and then the result."""
        parts, texts = list(stretches(resample(audio, RATE))), []
        for _, part in parts:
            texts.append(self._whisper.transcribe(part))
            yield None
        if words is None:
            shares: list[Sequence[str]] = [split_words(text) for text in texts]
            hearing = yield from self._hear_parts(parts, shares)
            yield Transcript(_spaced(shares), hearing.times)
        else:
            parts = parts or [(0.0, Audio(np.zeros(0, np.float32), RATE))]
            firsts = share_out(words, texts)
            shares = [words[first:last] for first, last in pairwise(firsts)]
            yield (yield from self._hear_parts(parts, shares))

    def _hear_parts(
        self, parts: list[tuple[float, Audio]], shares: list[Sequence[str]]
    ) -> Generator[None, None, Hearing]:
        times: list[Span] = []
        doubts: list[Doubt] = []
        score = 0.0
        for (offset, part), share in zip(parts, shares, strict=True):
            if (piece := self.prepare(part, share)) is not None:
                (hearing,) = self.hear_batch([piece])
            else:  # far more words than the time allows
                missing = [Doubt("missing", index) for index in range(len(share))]
                hearing = Hearing(estimate_times(part, share), missing, NOTHING_HEARD)
            doubts += (Doubt(fault, len(times) + word) for fault, word in hearing.doubts)
            times += (Span(*(round(offset + at, 3) for at in span)) for span in hearing.times)
            score = min(score, hearing.score)
            yield None
        return Hearing(times, doubts, score)


def conclude(piece: Piece, evidence: Evidence) -> Hearing:
    times = time_words(piece.spelling, piece.sounding, evidence)
    return Hearing(times, *judge(piece.spelling, piece.sounding, evidence, times))


def _spaced(shares: list[Sequence[str]]) -> list[str]:
    """The words of several transcripts, as those of one."""
    words: list[str] = []
    for first, *rest in filter(None, shares):
        words += [first if not words or is_unspaced(first) else " " + first.lstrip(), *rest]
    return words
