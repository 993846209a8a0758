"""Runs a judge in other processes, so that judging never holds up the load."""

import asyncio
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from vllm_voxtalker.bench.client import samples_of
from vllm_voxtalker.bench.load.judges import Judge, Wanted

_judge: Judge  # a worker's own, which keeps what it has loaded


class JudgePool:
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
