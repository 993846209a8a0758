"""Hopper's sources compile with no GPU at hand, in each role that the model gives them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from vllm_voxtalker.kernels.hopper import attention, nvrtc, products
from vllm_voxtalker.kernels.hopper.products import Role
from vllm_voxtalker.kernels.plans import FewRows, ManyRows

FEW = FewRows("few_rows", 8, 64, 2, 1, 2, 0, True)
MANY = ManyRows("many_rows", 64, 32, 4, True, "x")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def test_each_source_builds():
    roles = Role(norm=True, gated=True, adapts=True), Role(add=True, fp8=True)
    sources = [
        *(products.source(plan, role) for plan in (FEW, MANY) for role in roles),
        products.source(FEW, Role(masks=True)),
        products.source(products.ATTENDING._replace(block_m=8), Role(add=True, attends=True)),
        attention._source(),
    ]
    with ThreadPoolExecutor() as pool:
        assert {code[:4] for code in pool.map(nvrtc.build, sources)} == {b"\x7fELF"}


def test_a_source_that_does_not_build_says_why():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        nvrtc.build("__global__ void kernel() { missing(); }")
