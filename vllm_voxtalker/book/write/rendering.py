"""Makes one segment of an audio file from its passages' speech, in a process of its own."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from vllm_voxtalker.audio.resample import resample
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.audio.write.filters import TempoChanger
from vllm_voxtalker.audio.write.loudness import level
from vllm_voxtalker.audio.write.packets import Packet, PacketCodec
from vllm_voxtalker.book.write.timeline import Pace, Segment, SpeechSpan
from vllm_voxtalker.client.outcome import CommandError


@dataclass(frozen=True)
class Style:
    pace: Pace
    loudness: float | None
    codec: PacketCodec | None  # with none, a segment stays as samples


class Rendered(NamedTuple):
    samples: Samples
    packets: list[Packet]
    shortfalls: list[float]  # in LU, of each passage that starts in it


def render(segment: Segment, style: Style) -> Rendered:
    first, shortfalls = segment.first, []
    samples = np.zeros(segment.last - first, np.float32)
    for clip in segment.clips:
        speech, shortfall = _speech(clip, style)
        start, end = max(clip.start, first), min(clip.end, segment.last)
        samples[start - first : end - first] = speech[start - clip.start : end - clip.start]
        if segment.start <= clip.start < segment.end:
            shortfalls.append(shortfall)
    if style.codec is None:
        return Rendered(samples, [], shortfalls)
    until = None if segment.is_final else segment.end
    packets = style.codec.encode(samples, first, segment.start, until)
    return Rendered(np.empty(0, np.float32), packets, shortfalls)


@contextmanager
def reading(part: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with part.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as flac:
            yield flac
    except soundfile.LibsndfileError as error:
        raise CommandError(f"{part} is damaged: delete it, and run this again.") from error


@contextmanager
def renderers(count: int) -> Iterator[Executor]:
    """So many processes, or for 1, a thread."""
    pool: Executor = ThreadPoolExecutor(1)
    if count > 1:
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _settle_in)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _speech(clip: SpeechSpan, style: Style) -> tuple[Samples, float]:
    pace, length = style.pace, clip.end - clip.start
    with reading(clip.file) as flac:
        samples, rate = flac.read(dtype="float32"), flac.samplerate
    if pace.speed != 1:
        # atempo ends a little early. The silence lets it finish the last word.
        samples = TempoChanger(rate, pace.speed).process(np.pad(samples, (0, rate // 4)), last=True)
    samples = resample(Audio(samples, rate), pace.rate).samples[:length]
    samples = np.pad(samples, (0, length - len(samples)))
    if style.loudness is None:
        return samples, 0
    return level(samples, pace.rate, style.loudness, pace.pause / pace.speed)


def _settle_in() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides what an interrupt ends
    if hasattr(os, "nice"):
        os.nice(10)  # an engine on this host comes first
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
