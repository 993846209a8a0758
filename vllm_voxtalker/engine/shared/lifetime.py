"""How vLLM's processes end together: none before the drain is over, and none long after.

A text is many engine requests, so only an API worker knows when its work is done. Ctrl-C and
systemd signal every process at once, and so the engine sits on a signal while any API worker of
its server holds a lock. A worker that dies lets go of the lock too.
"""

import fcntl
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import Thread
from types import FrameType
from typing import Any

import psutil
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine.coordinator import DPCoordinatorProc

logger = init_logger("vllm.voxtalker")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# With `EXIT_SECONDS`, it fits the 30 s that Kubernetes gives a pod unless told otherwise.
DEFAULT_DRAIN_SECONDS = 20
# The longest that an API worker takes from the end of its drain to its exit.
EXIT_SECONDS = 6
ENGINE, WORKER = "EngineCore", "VllmWorker"
_VLLMS_COORDINATOR = DPCoordinatorProc.run_coordinator


def drain_seconds(config: VllmConfig) -> int:
    """--shutdown-timeout. vLLM's default of 0 would cut every stream off."""
    flags = sys.argv[1:]
    if "--config" in flags[:-1]:
        flags += FlexibleArgumentParser().load_config_file(flags[flags.index("--config") + 1])
    is_given = any(flag.startswith("--shutdown") for flag in flags)
    return config.shutdown_timeout or (0 if is_given else DEFAULT_DRAIN_SECONDS)


def make_room_for_the_drain(config: VllmConfig) -> None:
    """For the process that starts the others."""
    # The coordinator loads no plugin, so it can be reached only through its entry point.
    DPCoordinatorProc.run_coordinator = staticmethod(run_coordinator)
    # The parent of several API workers kills them at its timeout, so that comes after theirs.
    if config.parallel_config._api_process_rank == -1:
        config.shutdown_timeout = drain_seconds(config) + EXIT_SECONDS


def keep_engines(root: int) -> AbstractContextManager[None]:
    """For an API worker. `root` is the process that started the engines."""
    return _lock(root, fcntl.LOCK_SH)


def outlast_the_drain() -> None:
    """For the engine core, once vLLM has set its handlers."""
    if multiprocessing.current_process().name.startswith(ENGINE):  # or it is the user's process
        _stop_after_the_drain(signal.getsignal(signal.SIGTERM))


def run_coordinator(**arguments: Any) -> None:
    """Data parallelism's. Engines block on their reports to it once it has gone."""
    _stop_after_the_drain(lambda *_: os._exit(0))
    _VLLMS_COORDINATOR(**arguments)


def _stop_after_the_drain(stop: Any) -> None:
    """Put off the signal handler `stop`, and end this process if its parent dies."""
    parent: Any = multiprocessing.parent_process()

    def stop_when_drained(number: int) -> None:
        with suppress(FileNotFoundError), _lock(parent.pid, fcntl.LOCK_EX):
            stop(number, None)

    def on_signal(number: int, frame: FrameType | None) -> None:
        Thread(target=stop_when_drained, args=[number], daemon=True).start()

    def end_with_parent() -> None:
        parent.join()
        logger.error("The process that started this one has died, so this one ends too.")
        os._exit(1)  # an engine's workers notice, and end

    for number in STOP_SIGNALS:
        signal.signal(number, on_signal)
    Thread(target=end_with_parent, daemon=True).start()


def leave_signals_to_the_engine() -> None:
    """For a worker with a process of its own, which the engine core ends by closing a pipe."""
    if multiprocessing.current_process().name.startswith(WORKER):
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)


def engines_of(root: int) -> list[psutil.Process]:
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(root).children():
            with suppress(psutil.Error):
                if f"::{ENGINE}" in " ".join(child.cmdline()[:1]):
                    found.append(child)
    return found


@contextmanager
def _lock(root: int, kind: int) -> Iterator[None]:
    # This folder is the server's alone, needs no disk, and goes when the server does.
    folder = os.open(f"/proc/{root}", os.O_RDONLY)
    try:
        fcntl.flock(folder, kind)
        yield
    finally:
        os.close(folder)
