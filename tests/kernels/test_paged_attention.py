import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, relative_error
from vllm_voxtalker.kernels.paged_attention import Pages, attend_paged_torch, attend_paged_triton

HALF = torch.bfloat16 if HAS_GPU else torch.float16
# Each request's cached tokens, and its new ones. One with none of either is padding.
STEPS = {
    "one": [(150, 1)],
    "first": [(0, 1)],
    "long": [(300, 2), (128, 1), (127, 1)],
    "few": [(0, 3), (70, 1), (15, 2), (0, 0)],
    "mixed": [(31, 1), (0, 19), (129, 1), (64, 10), (0, 1), (0, 0), (0, 0)],
}


def step(draw, requests, dtype, heads=16, kv_heads=2, size=128, block_size=16, padding=3):
    most = max(map(sum, requests)) // block_size + 1
    blocks = draw(len(requests) * most).argsort().view(-1, most).int()
    cache = draw(blocks.numel(), block_size, kv_heads, 2 * size, dtype=dtype).transpose(1, 2)
    places = [(r, old + i) for r, (old, new) in enumerate(requests) for i in range(new)]
    request, positions = torch.tensor(places + [(0, 0)] * padding, device=DEVICE).T.contiguous()
    slots = blocks[request, positions // block_size] * block_size + positions % block_size
    slots[len(places) :] = -1
    starts = torch.tensor([0, *(new for _, new in requests)], device=DEVICE).cumsum(0).int()
    qkv = draw(len(slots), (heads + 2 * kv_heads) * size, dtype=dtype)
    return (
        qkv,
        positions,
        draw(most * block_size, size, scale=0.7),
        Pages(cache, slots, starts, blocks),
    )


def check(qkv, positions, table, pages):
    exact = pages._replace(cache=pages.cache.float().clone())
    wanted = attend_paged_torch(qkv.float().clone(), positions, table, exact)
    got = attend_paged_triton(qkv, positions, table, pages)
    tolerance = 1e-5 if qkv.dtype == torch.float32 else 6e-3
    assert relative_error(got, wanted) < tolerance
    torch.testing.assert_close(pages.cache.float(), exact.cache, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("rotates", [True, False])
@pytest.mark.parametrize("name", STEPS)
def test_it_matches_the_definition(draw, name, rotates):
    qkv, positions, table, pages = step(draw, STEPS[name], HALF)
    check(qkv, positions, table if rotates else None, pages)


@pytest.mark.parametrize("name", ["few", "mixed"])
def test_it_matches_with_other_shapes_in_fp32(draw, name):
    check(*step(draw, STEPS[name], torch.float32, heads=3, kv_heads=1, size=64, block_size=48))


@pytest.mark.parametrize("new", [4, 32])
def test_a_request_sees_the_blocks_that_a_later_one_fills_in_the_same_step(draw, new):
    qkv, positions, table, pages = step(draw, [(32, 2), (32 - new, new)], HALF)
    pages.blocks[0, :2] = pages.blocks[1, :2]
    check(qkv, positions, table, pages)


@pytest.mark.parametrize("name", ["few", "mixed"])
def test_a_broken_request_spoils_no_other(draw, name):
    qkv, positions, table, pages = step(draw, STEPS[name], HALF)
    broken = slice(*pages.starts[1:3].tolist())
    qkv[broken] = pages.cache[pages.blocks[1]] = torch.nan
    got = attend_paged_triton(qkv, positions, table, pages)
    got[broken] = 0
    assert got.isfinite().all()
