import gc
import os

import pytest

os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["VLLM_HOST_IP"] = "127.0.0.1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# An engine forked from a process that has run PyTorch can deadlock.
os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
# Without cached bytecode, each engine takes minutes to start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from tests.support.device import HAS_GPU

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

pytest.register_assert_rewrite("tests.support.endings")
pytest_plugins = ["tests.support.shared_server"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()
