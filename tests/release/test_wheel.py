import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.client.running import hear_file
from tests.release.packaging import ROOT, install
from tests.support.tiny import TINY


def files_of(site):
    (entry_points,) = site.glob("vllm_voxtalker-*.dist-info/entry_points.txt")
    package = (site / "vllm_voxtalker").rglob("*")
    files = [path for path in package if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(site): path.read_bytes() for path in [entry_points, *files]}


def test_the_wheel_holds_the_package_its_licence_and_no_test_data(dist):
    (wheel,) = dist.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "vllm_voxtalker/kernels/tuned/sm90-triton3.8.json" in names
    assert "vllm_voxtalker/py.typed" in names
    assert any(name.endswith("/LICENSE") for name in names)
    assert all(name.startswith("vllm_voxtalker") for name in names)
    assert wheel.stat().st_size < 2**20


def test_the_sdist_holds_the_manual_and_no_test_data(dist):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"docs/api.md", "stage_configs/cpu.yaml", "examples/openai_sdk.py"} <= names
    assert not [name for name in names if name.startswith("tests") or ".safetensors" in name]


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """From a new repository of the working tree, so that uncommitted edits count."""
    repository = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"]
    subprocess.run([*git, "add", ".", ":!tests"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-verify", "-m", "Test"], cwd=ROOT, check=True)
    return install(f"git+{repository.as_uri()}", tmp_path_factory.mktemp("site"))


def test_a_git_url_installs_the_same_files_as_the_wheel(from_git, installed_wheel):
    assert files_of(from_git) == files_of(installed_wheel)


@pytest.mark.slow
def test_the_command_from_a_git_url_speaks_outside_the_checkout(from_git, tmp_path):
    """test_as_published.py serves the wheel."""
    env = os.environ | {"PYTHONPATH": str(from_git), "XDG_DATA_HOME": str(tmp_path)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    say = "say", "Red blue.", "--model", TINY, "--seed", "0", "-o", "said.wav"
    subprocess.run([from_git / "bin" / "voxtalker", *say], cwd=tmp_path, env=env, check=True)
    assert hear_file(tmp_path / "said.wav").words == ["red", "blue"]
    assert list(from_git.glob("vllm_voxtalker/engine/runner/__pycache__/worker.*.pyc"))


def test_importing_the_package_loads_neither_torch_nor_vllm():
    code = "import sys, vllm_voxtalker; print(*{'torch', 'vllm', 'voxcpm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
