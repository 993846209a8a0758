"""The entry point. It imports a command only once it is chosen, so that --help is quick."""

import os
import pkgutil
import sys

from vllm_voxtalker.checks.findings import CheckError
from vllm_voxtalker.cli.outcome import CommandError, Status, tell
from vllm_voxtalker.cli.parser import parse
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    status = Status.FAILED
    try:
        return pkgutil.resolve_name(args.run)(args)
    except* KeyboardInterrupt:
        tell("Interrupted.")
        status = Status.INTERRUPTED
    except* BrokenPipeError:
        # The reader has left. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except* (CommandError, CheckError, InvalidRequestError, OverloadedError, OSError) as errors:
        tell(_describe(errors.exceptions[0]))
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
