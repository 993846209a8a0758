"""A real `vllm serve`, for as long as a `with` block lasts."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.tiny import TINY

START_SECONDS = 600


@dataclass(frozen=True)
class Server:
    url: str
    log: Path
    process: subprocess.Popen


@contextmanager
def serve(*flags, model=TINY, env=None):
    """Yield a healthy `Server`. A value of None in `env` unsets that variable."""
    port = _free_port()
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
    command += ["--host", "127.0.0.1", "--port", str(port), *flags]
    with tempfile.TemporaryDirectory(prefix="voxtalker-") as folder:
        variables = {
            **os.environ,
            "VLLM_PLUGINS": "voxtalker",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "XDG_DATA_HOME": folder,  # keeps the default voices folder out of the user's own
            **(env or {}),
        }
        log = Path(folder) / "server.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env={name: value for name, value in variables.items() if value is not None},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            server = Server(f"http://127.0.0.1:{port}", log, process)
            _wait_until_healthy(server)
            yield server
        finally:
            _stop(process)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_until_healthy(server):
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{server.url}/health", trust_env=False).status_code == 200:
                return
        time.sleep(0.5)
    raise RuntimeError(f"The server did not start. Its log ends:\n{server.log.read_text()[-8000:]}")


def _stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(30)
    # The group is the server's own, and holds any engine process that outlived it.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
