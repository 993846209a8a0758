"""The rule's plans, for cards of any size."""

from itertools import product

import pytest
import torch

from vllm_voxtalker.kernels import plans
from vllm_voxtalker.kernels.rowwise import FP8

# The release's, its shards under tensor parallelism, and the test checkpoint's.
SHAPES = [
    *((2560, 1024), (1024, 2048), (8192, 1024), (1024, 4096)),
    *((2560, 2048), (2048, 2048), (12288, 2048), (2048, 6144)),
    *((1280, 2048), (2048, 1024), (2048, 3072), (512, 128), (256, 384)),
]


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8, FP8], ids=str)
def test_few_rows_get_a_plan_that_divides_the_weights_and_fits(monkeypatch, overlaps, dtype):
    monkeypatch.setattr(plans, "_split_k", plans._split_k.__wrapped__)
    monkeypatch.setattr(plans, "overlap", lambda device: {"OVERLAP": overlaps})
    for sms, shape in product((1, 14, 28, 58, 78, 108, 170, 188), SHAPES):
        monkeypatch.setattr(plans, "sm_count", lambda device, sms=sms: sms)
        weight = torch.empty(shape, dtype=dtype, device="meta")
        chosen = {rows: plans.plan_by_rule(rows, weight) for rows in range(1, 193)}
        assert chosen[24] != plans.LIBRARY == chosen[192]
        # A start compiles only for these.
        assert set(chosen.values()) == {chosen[rows] for rows in plans.ROW_CLASSES if rows < 193}
        for plan in set(chosen.values()) - {plans.LIBRARY}:
            steps, left = divmod(shape[1] * dtype.itemsize, 64 * plan.warps)
            assert left == shape[0] % (16 * plan.tiles) == 0
            assert 1 <= plan.depth <= steps
            assert not plan.staged or steps % 2 == plan.depth % 2 == 0
            assert plan.shared_bytes <= 99 * 1024
