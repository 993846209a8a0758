"""What a user sees if another minor version of vLLM has replaced the one that we pin."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tiny import TINY

pytestmark = pytest.mark.slow

# The installed vLLM under another number, with a module that our CPU platform needs moved away.
OTHER_VLLM = """
import sys, types
version = sys.modules["vllm._version"] = types.ModuleType("vllm._version")
version.__version__, version.__version_tuple__ = "0.36.0", (0, 36, 0)
sys.modules["vllm.platforms.cpu"] = None
"""
SERVE = "from vllm.entrypoints.cli.main import main; main()", "serve", TINY, "--host", "127.0.0.1"
OFFLINE = "import vllm; vllm.LLM(sys.argv[1])", TINY


def run(program):
    code, *arguments = program
    command = [sys.executable, "-c", OTHER_VLLM + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_server_and_llm_both_end_on_our_message():
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run, [SERVE, OFFLINE]))
    for result in results:
        assert result.returncode == 1
        assert "needs vLLM 0.35.x, but 0.36.0 is installed" in result.stderr.splitlines()[-1]
        assert (result.stdout + result.stderr).count("Traceback") == 1
