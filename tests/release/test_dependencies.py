"""What an install brings on each system and Python, by asking the index."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.release.packaging import ROOT, resolve
from vllm_voxtalker.engine.compat import VERSIONS

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = [each.split()[-1] for each in PROJECT["classifiers"] if ":: Python :: 3." in each]
LAPTOPS = "aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"
# The extras, and what `voxtalker real-weights` and VLLM_USE_MODELSCOPE ask for by name.
OPTIONAL = {"wetext", "ray", "pyarrow", "voxcpm", "utmos_pytorch", "modelscope"}


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", LAPTOPS)
def test_a_laptop_gets_wheels_and_no_engine(platform, python):
    names = resolve(platform, python)
    assert "av" in names
    assert not [n for n in names if n.startswith(("vllm", "torch", "triton", "cuda", "nvidia"))]


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
def test_linux_gets_the_newest_vllm(python):
    assert resolve("x86_64-manylinux_2_35", python)["vllm"].startswith(f"{VERSIONS[-1]}.")


def test_every_library_that_we_import_is_declared():
    imported = set()
    for file in (ROOT / "vllm_voxtalker").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    libraries = imported - sys.stdlib_module_names - OPTIONAL - {"vllm_voxtalker"}
    declared = {Requirement(line).name for line in PROJECT["dependencies"]}
    sources = packages_distributions()
    assert not {n for n in libraries if not declared & set(map(canonicalize_name, sources[n]))}
