"""What a user sees beside a vLLM that we don't support, or with one of our libraries missing."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import LlamaConfig

from tests.support.tiny import TINY

pytestmark = pytest.mark.slow

# The installed vLLM under another number.
OTHER_VLLM = """
import sys, types
version = sys.modules["vllm._version"] = types.ModuleType("vllm._version")
version.__version__, version.__version_tuple__ = "0.99.0", (0, 99, 0)
"""
VLLM = "from vllm.entrypoints.cli.main import main; main()"
SERVE = "serve", TINY, "--host", "127.0.0.1"


def run_all(*programs, **variables):
    def run(program):
        command = [sys.executable, "-c", *map(str, program)]
        env = os.environ | variables
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, programs))


def test_only_our_model_is_refused(tmp_path):
    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    configure = "import vllm; vllm.EngineArgs(sys.argv[1]).create_engine_config()"
    version, other, *ours = run_all(
        (OTHER_VLLM + VLLM, "--version"),
        (OTHER_VLLM + configure, tmp_path),
        (OTHER_VLLM + VLLM, *SERVE),
        (OTHER_VLLM + "import vllm; vllm.LLM(sys.argv[1])", TINY),
    )
    assert (version.returncode, other.returncode) == (0, 0), version.stderr + other.stderr
    for result in ours:
        assert result.returncode == 1
        assert "but 0.99 is installed. Run `pip install" in result.stderr.splitlines()[-1]


def test_a_missing_library_stops_the_start_and_is_named():
    without = "import sys; sys.modules['{}'] = None\n".format
    names = "av", "sentencex"
    programs = [(without(name) + VLLM, *SERVE) for name in names]
    for name, result in zip(names, run_all(*programs, VLLM_PLUGINS="voxtalker"), strict=True):
        assert result.returncode == 1
        last = result.stderr.splitlines()[-1]
        assert f"can't be imported (ModuleNotFoundError: import of {name}" in last


def test_a_server_with_no_routes_ends_on_the_command_to_run():
    (result,) = run_all((f"import os; os.environ.pop('VLLM_PLUGINS', 0); {VLLM}", *SERVE))
    assert result.returncode == 1
    assert "Run `voxtalker serve`" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stdout + result.stderr
