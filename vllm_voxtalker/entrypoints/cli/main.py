"""The entry point. It imports a command only once it is chosen, so that --help is quick."""

import io
import os
import pkgutil
import sys
from argparse import Namespace
from importlib.util import find_spec

from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.client.files import expand_wildcards
from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.entrypoints.cli.parser import parse
from vllm_voxtalker.errors import InvalidRequestError, OverloadedError, StartError

_CLIENT_COMMANDS = "say", "book", "voices"


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has a code page
    args = parse(argv)
    status = Status.FAILED
    try:
        _check_installation(args)
        if sys.platform == "win32" and args.command == "book":
            args.files = [file for given in args.files for file in expand_wildcards(given)]
        return pkgutil.resolve_name(args.run)(args)
    except* KeyboardInterrupt:
        tell("Interrupted.")
        status = Status.INTERRUPTED
    except* BrokenPipeError:
        # The reader has left. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except* (
        CommandError,
        CheckError,
        InvalidRequestError,
        OverloadedError,
        StartError,
        OSError,
    ) as errors:
        tell(_describe(errors.exceptions[0]))
    return status


def _check_installation(args: Namespace) -> None:
    """On macOS and Windows, only the client's dependencies are installed."""
    is_client = args.command in _CLIENT_COMMANDS
    has_engine = sys.platform == "linux" and find_spec("vllm")
    if has_engine and args.command == "dataset" and not all(map(find_spec, ("ray", "pyarrow"))):
        raise CommandError("`dataset` needs Ray: pip install 'vllm-voxtalker[dataset]'.")
    if (is_client and (args.url or args.dry_run)) or has_engine:
        return
    if is_client:
        raise CommandError(
            f"Here, `{args.command}` needs a server: give its --url, such as http://HOST:8000. "
            "Without one it needs Linux and vLLM."
        )
    raise CommandError(
        f"`{args.command}` needs Linux and vLLM, which installing this package there brings. "
        "Here, `say`, `book` and `voices` work with the --url of a server."
    )


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
