import pytest
import torch

from tests.support.device import DEVICE, FP8_TOLERANCE, HAS_GPU, needs_fp8, relative_error
from vllm_voxtalker.kernels.ampere.attention import Sequences
from vllm_voxtalker.kernels.attention import (
    attend_kernels,
    attend_rounded_kernels,
    attend_rounded_torch,
    attend_torch,
)
from vllm_voxtalker.kernels.rope import rotate_torch, rotate_triton

HEADS, SIZE, DTYPE, TOLERANCE = (
    (16, 128, torch.bfloat16, 8e-3) if HAS_GPU else (8, 32, torch.float32, 1e-5)
)
WIDTH = (HEADS + 4) * SIZE
each_length = pytest.mark.parametrize(
    ("length", "queries"), [(11, range(11)), (11, range(7, 11)), (5, range(5)), (5, range(1))]
)


@pytest.fixture(params=["triton", "chosen"][: 1 + HAS_GPU])
def each_kernel(request, monkeypatch):
    if request.param == "triton":  # Hopper has one of its own
        monkeypatch.setattr(Sequences, "suit_cuda", False)


def angles(draw, positions):
    drawn = draw(positions, SIZE // 2, scale=3)
    return torch.cat((drawn.cos(), drawn.sin()), 1)


@pytest.mark.usefixtures("each_kernel")
@pytest.mark.parametrize("sequences", [1, 3, 67, 257, 600] if HAS_GPU else [1, 3, 33])
@each_length
def test_short_attention_matches_the_definition(draw, sequences, length, queries):
    qkv, table = draw(sequences, length, WIDTH, dtype=DTYPE), angles(draw, 16)
    got = attend_kernels(qkv, table, HEADS, queries)
    assert relative_error(got, attend_torch(qkv.float(), table, HEADS, queries)) < TOLERANCE


@needs_fp8
@pytest.mark.usefixtures("each_kernel")
@pytest.mark.parametrize("sequences", [3, 67, 257, 600] if HAS_GPU else [3])
@each_length
def test_attention_in_fp8_matches_the_definition(draw, sequences, length, queries):
    qkv, table = draw(sequences, length, WIDTH, dtype=DTYPE), angles(draw, 16)
    qkv[1, -1, -1], qkv[2, :, -2 * SIZE :] = -300, 0
    got, wanted = (
        attend(qkv, table, HEADS, queries)
        for attend in (attend_rounded_kernels, attend_rounded_torch)
    )
    torch.testing.assert_close(got.scale, wanted.scale)
    assert relative_error(got.values.float(), wanted.values.float()) < FP8_TOLERANCE


@pytest.mark.usefixtures("each_kernel")
@pytest.mark.parametrize("fp8", [False, pytest.param(True, marks=[needs_fp8, pytest.mark.gpu])])
def test_a_broken_sequence_does_not_reach_its_neighbours(draw, fp8):
    qkv = draw(3, 11, WIDTH, dtype=DTYPE)
    qkv[1] = torch.nan
    sequences = qkv, angles(draw, 16), HEADS, range(11)
    got = attend_rounded_kernels(*sequences).restored() if fp8 else attend_kernels(*sequences)
    assert got.view(3, -1).isfinite().all(1).tolist() == [True, False, True]


def test_rope_matches_the_definition_and_leaves_values_alone(draw):
    qkv, table = draw(7, WIDTH, dtype=DTYPE), angles(draw, 100)
    positions = torch.tensor([0, 1, 2, 99, 50, 50, 3], device=DEVICE)
    wanted = rotate_torch(qkv.float().clone(), positions, table, HEADS + 2)
    got = rotate_triton(qkv.clone(), positions, table, HEADS + 2)
    assert relative_error(got, wanted) < TOLERANCE
    assert torch.equal(got[:, -2 * SIZE :], qkv[:, -2 * SIZE :])
