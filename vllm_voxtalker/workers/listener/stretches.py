"""Cuts a recording into windows for Whisper, and shares a given text out among them."""

from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.workers.listener.activity import FRAME_SECONDS, levels, sounding
from vllm_voxtalker.workers.listener.spelling import SPOKEN

_MOST_FRAMES = 1000  # 20 s, whose text fits the decoder twice over in most scripts
_MARGIN_FRAMES = 10
_LEAST_FRAMES = 5


def stretches(audio: Audio) -> Iterator[tuple[float, Audio]]:
    """Each with its start. They end at the quietest moment, and leave out long silences."""
    power = np.convolve(np.append(levels(audio), 0), np.ones(_MARGIN_FRAMES))[_MARGIN_FRAMES // 2 :]
    frames, end = np.flatnonzero(sounding(audio)), 0
    while len(frames):
        start = max(end, int(frames[0]) - _MARGIN_FRAMES)
        end = start + _MOST_FRAMES
        if end <= frames[-1]:
            end -= int(power[end - _MOST_FRAMES // 2 : end][::-1].argmin())
        inside, frames = frames[frames < end], frames[frames >= end]
        if len(inside) >= _LEAST_FRAMES:
            end = min(end, int(inside[-1]) + _MARGIN_FRAMES)
            first, last = (round(at * FRAME_SECONDS * audio.sample_rate) for at in (start, end))
            yield start * FRAME_SECONDS, Audio(audio.samples[first:last], audio.sample_rate)


def share_out(words: Sequence[str], transcripts: Sequence[str]) -> list[int]:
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
