import subprocess
import sys
import tarfile
import zipfile

from tests.release.packaging import ROOT, install


def files_of(site):
    (entry_points,) = site.glob("vllm_voxtalker-*.dist-info/entry_points.txt")
    package = (site / "vllm_voxtalker").rglob("*")
    files = [path for path in package if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(site): path.read_bytes() for path in [entry_points, *files]}


def test_the_wheel_holds_the_package_its_licence_and_no_test_data(dist):
    (wheel,) = dist.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "vllm_voxtalker/kernels/tuned/sm90-triton3.8.json" in names
    assert any(name.endswith("/LICENSE") for name in names)
    assert all(name.startswith("vllm_voxtalker") for name in names)
    assert wheel.stat().st_size < 2**20


def test_the_sdist_holds_the_manual_and_no_test_data(dist):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"docs/api.md", "stage_configs/cpu.yaml", "examples/openai_sdk.py"} <= names
    assert not [name for name in names if name.startswith("tests") or ".safetensors" in name]


def test_a_git_url_installs_the_same_files_as_the_wheel(installed_wheel, tmp_path):
    """From a new repository of the working tree, so that uncommitted edits count."""
    repository = tmp_path / "repository"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"]
    subprocess.run([*git, "add", ".", ":!tests"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-verify", "-m", "Test"], cwd=ROOT, check=True)

    from_git = install(f"git+{repository.as_uri()}", tmp_path / "site")
    assert files_of(from_git) == files_of(installed_wheel)


def test_importing_the_package_loads_neither_torch_nor_vllm():
    code = "import sys, vllm_voxtalker; print(*{'torch', 'vllm', 'voxcpm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
