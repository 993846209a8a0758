"""Decides whether a clip holds its own words at its own length."""

import asyncio
import itertools
import math
import multiprocessing
import os
import random
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.bench.client import samples_of
from vllm_voxtalker.bench.templates import PATCH, RATE, Matcher
from vllm_voxtalker.bench.word_errors import count_errors

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.whisper import Whisper

Kind = Literal["short", "long", "cloning"]


@dataclass(frozen=True)
class Wanted:
    text: str
    voice: str
    samples_alone: int | None = None  # None for the take that is made alone


class Judge(Protocol):
    def draw_text(self, kind: Kind, rng: random.Random) -> str:
        """A text that this judge can check."""

    def find_fault(self, samples: Samples, wanted: Wanted) -> str | None:
        """What is wrong with a clip at `RATE`, if anything is."""

    def margin(self, clips: int, wrong_alone: int, pool: int) -> float:
        """How many more of `clips` than alone may be wrong by chance."""


@dataclass(frozen=True)
class TemplateJudge:
    """For the test checkpoint, whose words, voice and length are all known beforehand."""

    templates: Path

    # A sound patch is within about 2 of its training clip, and another word's about 25 from it.
    MAX_MISFIT = 10

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.templates)

    def draw_text(self, kind: Kind, rng: random.Random) -> str:
        count = rng.randint(7, 10) if kind == "long" else rng.randint(2, 3)
        return " ".join(rng.sample(self._matcher.vocabulary(), count))

    def find_fault(self, samples: Samples, wanted: Wanted) -> str | None:
        heard, patches = self._matcher.hear(samples), self._matcher.patches_of(wanted.text)
        if heard.text != wanted.text:
            return f"says {heard.text!r}"
        if len(samples) != patches * PATCH:
            return f"has {len(samples)} samples, not {patches * PATCH}"
        if set(heard.voices) != {wanted.voice}:
            return f"is in the voices {', '.join(heard.voices)}"
        misfit = self._matcher.misfit(samples, heard.words, wanted.voice)
        if misfit.max() > self.MAX_MISFIT:
            return f"has a foreign sound in patch {misfit.argmax()} (misfit {misfit.max():.0f})"
        return None

    def margin(self, clips: int, wrong_alone: int, pool: int) -> float:
        return 0.0


@dataclass(frozen=True)
class WhisperJudge:
    """For real weights. Rounding depends on the batch, so takes differ even with one seed."""

    model: str
    device: str
    sentences: tuple[str, ...]  # in English

    LENGTH_FACTOR = 1.5

    @cached_property
    def _whisper(self) -> "Whisper":
        from vllm_voxtalker.workers.listener.whisper import (
            Whisper,  # the other judge needs no PyTorch
        )

        return Whisper(self.model, self.device)

    def draw_text(self, kind: Kind, rng: random.Random) -> str:
        count = {"short": 1, "cloning": 2, "long": 3}[kind]
        return " ".join(rng.choices(self.sentences, k=count))

    def find_fault(self, samples: Samples, wanted: Wanted) -> str | None:
        if not len(samples) or len(samples) % PATCH:
            return f"has {len(samples)} samples, which is no whole number of patches"
        ratio = len(samples) / (wanted.samples_alone or len(samples))
        if not 1 / self.LENGTH_FACTOR <= ratio <= self.LENGTH_FACTOR:
            return f"is {ratio:.2f} times as long as alone"
        transcript = self._whisper.transcribe(Audio(samples, RATE), "en")
        return f"says {transcript!r}" if count_errors(wanted.text, transcript) else None

    def margin(self, clips: int, wrong_alone: int, pool: int) -> float:
        """Three standard errors of the difference between the two shares of wrong clips."""
        share = (wrong_alone + 1) / (pool + 2)
        return 3 * math.sqrt(clips * share * (1 - share) * (1 + clips / pool))


_judge: Judge  # a worker's own, which keeps what it has loaded


class JudgePool:
    """Runs a judge in other processes, so that judging never holds up the load."""

    def __init__(self, executor: ProcessPoolExecutor, folder: Path) -> None:
        self._executor = executor
        self._files = (folder / str(number) for number in itertools.count())

    def find_fault(self, pcm: bytes, wanted: Wanted) -> asyncio.Future[str | None]:
        # Whisper falls gigabytes behind a soak, so clips wait on disk.
        file = next(self._files)
        file.write_bytes(pcm)
        return asyncio.wrap_future(self._executor.submit(_find_fault, file, wanted))


@contextmanager
def start_judges(judge: Judge, workers: int) -> Iterator[JudgePool]:
    with tempfile.TemporaryDirectory(prefix="voxtalker-clips-") as folder:
        context = multiprocessing.get_context("spawn")
        executor = ProcessPoolExecutor(workers, context, _set_judge, (judge,))
        try:
            for _ in range(workers):  # or each would start on demand, in the middle of a scenario
                executor.submit(os.getpid)
            yield JudgePool(executor, Path(folder))
        finally:
            executor.shutdown(cancel_futures=True)


def _set_judge(judge: Judge) -> None:
    global _judge
    _judge = judge


def _find_fault(file: Path, wanted: Wanted) -> str | None:
    samples = samples_of(file.read_bytes())
    file.unlink()
    return _judge.find_fault(samples, wanted)
