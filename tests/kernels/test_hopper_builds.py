"""Hopper's sources compile with no GPU at hand, in each variant that the model uses."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from vllm_voxtalker.kernels import nvrtc
from vllm_voxtalker.kernels.ampere import attention
from vllm_voxtalker.kernels.hopper import matmuls, stack, vae
from vllm_voxtalker.kernels.hopper.matmuls import HopperVariant
from vllm_voxtalker.kernels.plans import FewRows, HopperTile, HopperUnit, ManyRows

build = partial(nvrtc.build, target=nvrtc.BuildTarget(90, overlaps=True))
FEW = FewRows("few_rows", 8, 64, 2, 1, 2, 0, True)
MANY = ManyRows("many_rows", 64, 32, 4, True, "x")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def test_each_source_builds():
    variants = HopperVariant(norm=True, gated=True, adapts=True), HopperVariant(add=True, fp8=True)
    sources = [
        *(matmuls.source(plan, variant) for plan in (FEW, MANY) for variant in variants),
        matmuls.source(FEW, HopperVariant(masks=True)),
        matmuls.source(FEW._replace(block_n=128), HopperVariant(norm=True, adapts=True)),
        matmuls.source(
            matmuls.ATTENDING._replace(block_m=8), HopperVariant(add=True, attends=True)
        ),
        vae.unit_source(HopperUnit("hopper_unit", 4, 4, False), 32),
        vae.unit_source(HopperUnit("hopper_unit", 3, 1, True), 256),
        vae.depthwise_source(512),
        *(vae.conv_source(HopperTile("hopper_tile", 256, 128), 512, taps, 32) for taps in (1, 2)),
        *(
            matmuls.source(plan, HopperVariant(gated=True, fp8=True, rounds=True))
            for plan in (FEW, MANY)
        ),
        # With an adapter, a gate in FP8 leaves the gating to another kernel, and writes more.
        matmuls.source(ManyRows("many_rows", 256, 96, 5, False, "x"), HopperVariant(fp8=True)),
        *map(attention._source, (False, True)),
        stack.source(2),
    ]
    with ThreadPoolExecutor() as pool:
        assert {code[:4] for code in pool.map(build, sources)} == {b"\x7fELF"}


def test_a_source_that_does_not_build_says_why():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        build("__global__ void kernel() { missing(); }")
