"""Hopper's sources compile with no GPU at hand, in each role that the model gives them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.ampere import attention
from vllm_voxtalker.kernels.hopper import products, stack, vae
from vllm_voxtalker.kernels.hopper.products import Role
from vllm_voxtalker.kernels.plans import FewRows, HopperTile, HopperUnit, ManyRows

build = partial(nvrtc.build, target=nvrtc.Target(90, overlaps=True))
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
        products.source(FEW._replace(block_n=128), Role(norm=True, adapts=True)),
        products.source(products.ATTENDING._replace(block_m=8), Role(add=True, attends=True)),
        vae.unit_source(HopperUnit("hopper_unit", 4, 4, False), 32),
        vae.unit_source(HopperUnit("hopper_unit", 3, 1, True), 256),
        vae.depthwise_source(512),
        *(vae.conv_source(HopperTile("hopper_tile", 256, 128), 512, taps, 32) for taps in (1, 2)),
        *(products.source(plan, Role(gated=True, fp8=True, rounds=True)) for plan in (FEW, MANY)),
        # With an adapter, a gate in FP8 leaves the gating to another kernel, and writes more.
        products.source(ManyRows("many_rows", 256, 96, 5, False, "x"), Role(fp8=True)),
        *map(attention._source, (False, True)),
        stack.source(2),
    ]
    with ThreadPoolExecutor() as pool:
        assert {code[:4] for code in pool.map(build, sources)} == {b"\x7fELF"}


def test_a_source_that_does_not_build_says_why():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        build("__global__ void kernel() { missing(); }")
