"""`usage_folder`: one JSON line for each request that ends, with none of its text."""

import errno
import hashlib
import logging
import os
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from secrets import token_hex
from threading import Event, Thread

import orjson

from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.serving.request import CLIP, Request
from vllm_voxtalker.voices.access import make_folder, private_opener
from vllm_voxtalker.voices.file import fold_name

logger = logging.getLogger("vllm.voxtalker")

FLUSH_SECONDS = 0.25
MOST_WAITING = 100_000  # about 40 MB
_LINES_IN_A_WRITE = 1000
_CLOSING_SECONDS = 2


class UsageLog:
    """Each API worker has its own files, as appends from two hosts could overwrite each other.

    A thread writes them. What the disk refuses waits in memory, and in the end goes to the log.
    """

    def __init__(self, folder: Path, base_model: str) -> None:
        self._folder, self._base_model = folder.expanduser().absolute(), base_model
        self._name = token_hex(8)
        self._waiting: deque[tuple[str, bytes]] = deque()  # each line after its day
        self._is_failing = False
        self._closing = Event()
        self._check()
        self._writer = Thread(target=self._keep_writing, name="voxtalker usage", daemon=True)
        self._writer.start()

    def add(self, request: Request) -> None:
        caller, usage = request.caller, request.usage
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        voice = CLIP if request.options.ref_audio else fold_name(request.options.voice or "")
        models = request.models or [request.options.model]
        record = {
            "id": caller.request_id,
            "time": now,
            "tenant": caller.tenant_name,
            "tenant_folder": (caller.tenant and caller.tenant.folder) or None,
            "key": hashlib.sha256(caller.key.encode()).hexdigest()[:8] if caller.key else None,
            "model": ",".join(model or self._base_model for model in models),
            "voice": voice if voice in caller.voices else None,  # any other is the user's text
            "characters": usage.billed_characters,
            "made_seconds": round(usage.made_seconds, 3),
            "delivered_seconds": round(usage.delivered_seconds, 3),
            "outcome": "ok" if request.outcome == "stop" else request.outcome,
        }
        line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if len(self._waiting) < MOST_WAITING and not self._closing.is_set():
            self._waiting.append((now[:10], line))
        else:
            _log_unwritten(line)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(_CLOSING_SECONDS)
        for _, line in self._waiting.copy():
            _log_unwritten(line)

    def _check(self) -> None:
        """A server that could never bill doesn't start. A full disk may be mended later."""
        probe = self._folder / f".{self._name}"
        try:
            self._append(probe, b"")
            probe.unlink()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise ValueError(
                    f"The usage_folder {self._folder} can't be used: {error.strerror}."
                ) from None

    def _keep_writing(self) -> None:
        while not self._closing.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        while self._waiting:
            oldest = [self._waiting[i] for i in range(min(len(self._waiting), _LINES_IN_A_WRITE))]
            day, same_day = next(groupby(oldest, itemgetter(0)))
            lines = [line for _, line in same_day]
            try:
                self._append(self._folder / f"{day}-{self._name}.jsonl", b"".join(lines))
            except OSError as error:
                series().usage_failures.inc()
                if not self._is_failing:
                    logger.error(
                        "The usage_folder %s can't be written: %s. Records wait in memory.",
                        *(self._folder, error.strerror),
                    )
                self._is_failing = True
                return
            for _ in lines:
                self._waiting.popleft()
            if self._is_failing:
                logger.info("The usage_folder %s can be written again.", self._folder)
            self._is_failing = False

    def _append(self, path: Path, data: bytes) -> None:
        """All of it or none, so that another try neither tears a line nor repeats one."""
        make_folder(self._folder)
        size = None
        try:
            with open(path, "ab", opener=private_opener) as file:
                size = file.tell()
                file.write(data)
        except OSError:
            if size is not None:
                with suppress(OSError):
                    os.truncate(path, size)
            raise


def _log_unwritten(line: bytes) -> None:
    logger.error("Usage that is not in the usage_folder: %s", line.decode().rstrip())
