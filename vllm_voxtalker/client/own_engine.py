"""Runs the server's own application in this process, so that it speaks as a server would."""

import os
import re
import signal
import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
)
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT, check_model_folder
from vllm_voxtalker.client.outcome import CommandError, tell
from vllm_voxtalker.engine.compat import require_supported_version
from vllm_voxtalker.engine.plugin_names import allow_plugin
from vllm_voxtalker.workers.listener.files import ADVISED_LISTENER

_STDOUT, _STDERR = 1, 2
# The last line of a traceback, or argparse's complaint.
_ERROR = re.compile(r"(?:\b\w*(?:Error|Exception)|^vllm serve: error): (.+)", re.MULTILINE)
# What a bad flag, checkpoint or installation raises, and an engine process that died.
_START_FAILURES = (SystemExit, ValueError, TypeError, OSError, ImportError, RuntimeError)


@asynccontextmanager
async def own_engine(args: Namespace) -> AsyncIterator[Callable[..., Any]]:
    """An ASGI application. vLLM's log is kept in a file if the engine fails."""
    checkpoint = args.model or DEFAULT_CHECKPOINT
    check_model_folder(checkpoint)
    tell(f"Starting an engine for {checkpoint}. With a server at --url, there is no such wait.")
    allow_plugin()
    os.environ.pop("VLLM_API_KEY", None)  # there is no socket to guard

    async with AsyncExitStack() as stack:
        log = None if args.verbose else stack.enter_context(_log_file())
        own_stdout, own_stderr = stack.enter_context(diverted(log or sys.stderr))
        # The start holds up the event loop, whose own handler would leave Ctrl-C waiting for it.
        on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            require_supported_version()
            from vllm_voxtalker.engine.front.in_process import open_app, parse_flags

            flags = parse_flags(["--model", checkpoint, *args.vllm_flags])
            flags.api_key = None
            _add_settings(args, flags.additional_config.setdefault("voxtalker", {}))
            app = await stack.enter_async_context(open_app(flags))
        except _START_FAILURES as error:
            raise CommandError(f"The engine did not start: {_why(error, log)}") from error
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
        # vLLM's loggers hold the old streams by now, and stay diverted.
        with redirect_stdout(own_stdout), redirect_stderr(own_stderr):
            yield app


def _add_settings(args: Namespace, settings: dict[str, Any]) -> None:
    if args.voices_folder:
        settings["voices_folder"] = str(args.voices_folder)
    if args.listener:
        settings["listener"] = args.listener
    elif args.verify:
        settings.setdefault("listener", ADVISED_LISTENER)


@contextmanager
def _log_file() -> Iterator[IO[str]]:
    descriptor, name = tempfile.mkstemp(prefix="voxtalker-", suffix=".log")
    is_wanted = False
    try:
        with os.fdopen(descriptor, "a+", errors="replace") as log:
            yield log
    except* CommandError as errors:
        is_wanted = "Traceback" in Path(name).read_text(errors="replace")
        if is_wanted:
            raise CommandError(f"{errors.exceptions[0]} (vLLM's log is in {name})") from errors
        raise
    finally:
        if not is_wanted:
            Path(name).unlink()


@contextmanager
def diverted(log: IO[str]) -> Iterator[tuple[IO[str], IO[str]]]:
    """Sends the output of this process and its children to `log`. Yields the real streams."""
    with ExitStack() as stack:
        out, err = (
            stack.enter_context(os.fdopen(os.dup(number), "w", errors="backslashreplace"))
            for number in (_STDOUT, _STDERR)
        )
        for number, real, stream in ((_STDOUT, out, sys.stdout), (_STDERR, err, sys.stderr)):
            stream.flush()
            os.dup2(log.fileno(), number)
            stack.callback(os.dup2, real.fileno(), number)
            stack.callback(stream.flush)
        yield out, err


def _why(error: BaseException, log: IO[str] | None) -> str:
    if isinstance(error, ValidationError):
        return error.errors()[0]["msg"].removeprefix("Value error, ")
    if isinstance(error, SystemExit) and isinstance(error.code, str):
        return error.code.removeprefix("Error: ")
    # Why a flag was refused, or why another process died, is known only from the log.
    if log is not None and isinstance(error, SystemExit | RuntimeError):
        log.seek(0)
        if causes := _ERROR.findall(log.read()):
            return causes[-1]
    return "its flags were refused." if isinstance(error, SystemExit) else str(error)
