import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_the_package_and_no_test_data(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "uv", "build", "--wheel", "-o", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "vllm_voxtalker/kernels/hopper_plans.json" in names
    assert all(name.startswith("vllm_voxtalker") for name in names)
    assert wheel.stat().st_size < 2**20


def test_importing_the_package_loads_neither_torch_nor_vllm():
    code = "import sys, vllm_voxtalker; print(*{'torch', 'vllm', 'voxcpm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
