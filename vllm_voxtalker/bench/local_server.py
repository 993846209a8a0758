"""A `voxtalker serve` on this machine, for as long as a `with` block lasts."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_voxtalker.bench.findings import CheckError

HOST = "127.0.0.1"
START_SECONDS = 1800  # a first start may download the weights
STOP_SECONDS = 10


@dataclass(frozen=True)
class Server:
    port: int
    log: Path
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _is_healthy(self.port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace")[-8000:]
                raise CheckError(f"The server did not start. Its log ends:\n{tail}")
            time.sleep(0.1)


@contextmanager
def launch(
    model: str,
    flags: list[str],
    log: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    port: int | None = None,
    module: str = "vllm_voxtalker",
) -> Iterator[Server]:
    """Yield a server that is still starting.

    Its log is kept only if `log` is given. A value of None in `env` unsets that variable.
    """
    port = port or free_port()
    command = [sys.executable, "-m", module, "serve", model]
    command += ["--host", HOST, "--port", str(port), *flags]
    with tempfile.TemporaryDirectory(prefix="voxtalker-") as folder:
        variables: dict[str, str | None] = {
            **os.environ,
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": HOST,
            "VLLM_API_KEY": None,  # the checks that use this server send none
            "PYTHONUNBUFFERED": "1",
            "XDG_DATA_HOME": folder,  # keeps away from the user's stored voices
            **(env or {}),
        }
        log = log or Path(folder, "server.log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env={name: value for name, value in variables.items() if value is not None},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        # The server has a session of its own, so it would outlive a cancelled job.
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield Server(port, log, process)
        finally:
            _stop(process)
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def serve(model: str, flags: list[str], log: Path | None = None) -> Iterator[Server]:
    with launch(model, flags, log) as server:
        server.wait_until_healthy()
        yield server


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _is_healthy(port: int) -> bool:
    with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    # The group is the server's own, and holds any engine process that outlived it.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
