"""The check that `voxtalker tune` makes of each plan's result."""

from dataclasses import replace

import pytest
import torch

from vllm_voxtalker.kernels.linear import gate_rounded_torch
from vllm_voxtalker.kernels.matrix import Matrix
from vllm_voxtalker.kernels.tuning.matmuls import error_of
from vllm_voxtalker.kernels.tuning.search import MOST_ERROR


@pytest.mark.parametrize(("fault", "passes"), [(0.004, True), (0.03, False)])
def test_a_result_in_fp8_is_judged_without_its_rounding(fault, passes):
    torch.manual_seed(0)
    x = torch.randn(100, 256).bfloat16()
    matrix = Matrix(torch.randn(1024, 256) / 16, 1e-5, gated=True).in_fp8()
    inexact = replace(matrix, scale=matrix.scale * (1 + fault * torch.randn(1024)))
    assert (error_of(gate_rounded_torch(x, inexact), x, matrix) < MOST_ERROR) == passes
