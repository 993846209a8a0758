"""The Buildkite pipeline and its scripts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.device import HAS_GPU

ROOT = Path(__file__).resolve().parents[2]
STEPS = ROOT / ".buildkite"


def run(*command, **variables):
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, env=os.environ | variables, text=True, check=False, **merged)


def test_the_pipeline_follows_buildkites_schema():
    checker = sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.buildkite"
    result = run(*checker, STEPS / "pipeline.yml")
    assert result.returncode == 0, result.stdout


def test_the_pipeline_names_exactly_the_executable_scripts():
    named = re.findall(r"\.buildkite/([\w-]+\.sh)", (STEPS / "pipeline.yml").read_text())
    assert set(named) == {file.name for file in STEPS.glob("*.sh") if os.access(file, os.X_OK)}


def test_the_gpu_tests_fail_without_a_gpu():
    result = run(STEPS / "gpu-tests.sh", "--collect-only", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "needs a CUDA GPU" in result.stdout


@pytest.mark.slow
def test_a_short_load_run_passes_on_the_real_engine():
    dtype = "bfloat16" if HAS_GPU else "float32"
    result = run(
        STEPS / "load.sh",
        f"--serve=--dtype {dtype} --num-gpu-blocks-override 17",
        *("--pool", "8", "--fraction", "0.02", "--gap-scales", "0.01"),
        *("--requests", "24", "--clients", "20", "--timeout", "400"),
    )
    assert result.returncode == 0, result.stdout
    for requirement in ("preemptions in the soak", "clean log after", "flat resident memory"):
        assert f"ok   {requirement}" in result.stdout
