import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, relative_error
from vllm_voxtalker.kernels.attention import attend_kernels, attend_torch, attend_triton
from vllm_voxtalker.kernels.rope import rotate_torch, rotate_triton

HEADS, SIZE, DTYPE, TOLERANCE = (
    (16, 128, torch.bfloat16, 8e-3) if HAS_GPU else (8, 32, torch.float32, 1e-5)
)
KERNELS = [attend_triton, attend_kernels][: 1 + HAS_GPU]  # Hopper has one of its own
WIDTH = (HEADS + 4) * SIZE


def angles(draw, positions):
    drawn = draw(positions, SIZE // 2, scale=3)
    return torch.cat((drawn.cos(), drawn.sin()), 1)


@pytest.mark.parametrize("sequences", [1, 3, 257 if HAS_GPU else 33])
@pytest.mark.parametrize(
    ("length", "queries"), [(11, range(11)), (11, range(7, 11)), (5, range(5)), (5, range(1))]
)
@pytest.mark.parametrize("attend", KERNELS)
def test_short_attention_matches_the_definition(draw, attend, sequences, length, queries):
    qkv, table = draw(sequences, length, WIDTH, dtype=DTYPE), angles(draw, 16)
    got = attend(qkv, table, HEADS, queries)
    assert relative_error(got, attend_torch(qkv.float(), table, HEADS, queries)) < TOLERANCE


@pytest.mark.parametrize("attend", KERNELS)
def test_a_broken_sequence_does_not_reach_its_neighbours(draw, attend):
    qkv = draw(3, 11, WIDTH, dtype=DTYPE)
    qkv[1] = torch.nan
    got = attend(qkv, angles(draw, 16), HEADS, range(11)).view(3, -1)
    assert got.isfinite().all(1).tolist() == [True, False, True]


def test_rope_matches_the_definition_and_leaves_values_alone(draw):
    qkv, table = draw(7, WIDTH, dtype=DTYPE), angles(draw, 100)
    positions = torch.tensor([0, 1, 2, 99, 50, 50, 3], device=DEVICE)
    wanted = rotate_torch(qkv.float().clone(), positions, table, HEADS + 2)
    got = rotate_triton(qkv.clone(), positions, table, HEADS + 2)
    assert relative_error(got, wanted) < TOLERANCE
    assert torch.equal(got[:, -2 * SIZE :], qkv[:, -2 * SIZE :])
