import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, relative_error
from vllm_voxtalker.kernels import solves
from vllm_voxtalker.kernels.dit_tokens import (
    assemble_torch,
    assemble_triton,
    update_qkv_torch,
    update_qkv_triton,
)
from vllm_voxtalker.kernels.euler import euler_step_torch, euler_step_triton


@pytest.mark.parametrize("branches", [1, 2])
def test_euler_step_matches_the_definition_and_holds_finished_rows(draw, branches):
    width, dtype = (1024, torch.bfloat16) if HAS_GPU else (160, torch.float32)
    x, guidance = draw(3, 4, 64), draw(3).abs()
    hidden = draw(3, branches, 4, width, dtype=dtype, scale=3)
    weight, bias = draw(64, width, dtype=dtype, scale=width**-0.5), draw(64, dtype=dtype)
    sizes = torch.tensor([0.3, 0.1, 0.0], device=DEVICE)
    factors, previous = torch.tensor([0.0, 0.6, 0.0], device=DEVICE), draw(3, 4, 64)
    previous[:2] = torch.nan  # another request's leftovers
    results = []
    for euler_step, kind in ((euler_step_triton, dtype), (euler_step_torch, torch.float32)):
        moved, step = x.clone(), torch.tensor([0, 2, 1], device=DEVICE)
        out = 0.5, weight.to(kind), bias.to(kind)
        velocity = previous.clone()
        euler_step(moved, hidden.to(kind), *out, guidance, step, sizes, factors, velocity)
        assert step.tolist() == [1, 2, 2]
        assert torch.equal(moved[1], x[1])
        results.append((moved, velocity))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("branches", [1, 2])
def test_assembled_tokens_match_the_definition(draw, branches):
    hidden, dtype = (1024, torch.bfloat16) if HAS_GPU else (160, torch.float32)
    context, x = draw(3, 2, 11, hidden, dtype=dtype)[:, :branches], draw(3, 4, 64)
    step = torch.tensor([4, 0, 2], device=DEVICE)
    tables = [
        draw(*shape, dtype=dtype, scale=0.2) for shape in ((5, hidden), (hidden, 64), (hidden,))
    ]
    got, wanted = (run(context, x, step, *tables) for run in (assemble_triton, assemble_torch))
    assert torch.equal(got[:, :, :7], wanted[:, :, :7])
    assert relative_error(got[:, :, 7:], wanted[:, :, 7:]) < (4e-3 if HAS_GPU else 1e-5)


@pytest.mark.parametrize("rows", [1, 7])
def test_the_first_layers_qkv_is_updated_as_defined(draw, rows):
    hidden, width, dtype = (1024, 2560, torch.bfloat16) if HAS_GPU else (160, 320, torch.float32)
    tokens, x = draw(rows, 2, 11, hidden, dtype=dtype, scale=3), draw(rows, 4, 64)
    step = torch.arange(rows, device=DEVICE) * 3 % 5
    tables = draw(5, width, dtype=dtype), draw(width, 64, dtype=dtype), draw(width)
    got = draw(rows + 1, 2, 11, width, dtype=dtype)
    wanted = got.clone()
    update_qkv_triton(got[:rows], tokens, x, step, *tables, 0.5)
    update_qkv_torch(wanted[:rows], tokens, x, step, *tables, 0.5)
    assert torch.equal(got[:, :, :7], wanted[:, :, :7])
    assert relative_error(got[:, :, 7:], wanted[:, :, 7:]) < (1e-3 if HAS_GPU else 1e-5)


@pytest.fixture
def jobs():
    rows = [
        [2, 0, 5, 7, -(2**63) + 5, 11, 100, 200, 0],
        [0, 3, 4, 8000, 2**62 + 12345, 0, 101, 201, 0],
        [3, 1, 2, 0, 0, 4, 102, 202, 0],
        [1, 1, 1, 9, 77, 4, 103, 203, 0],
    ]
    return solves.Jobs(*torch.tensor(rows, device=DEVICE).unbind(1))


def test_a_seeds_noise_is_what_it_has_always_been():
    drawn = solves.noise(torch.tensor([-(2**62) - 9]), torch.tensor([70]), 256)[0, [0, 1, 255]]
    assert drawn.tolist() == pytest.approx([0.198359, 1.651236, 1.964463], abs=1e-5)


def test_solves_begin_as_defined(draw, jobs):
    dtype = torch.bfloat16 if HAS_GPU else torch.float32
    lm_outputs, table = draw(5, 4096 if HAS_GPU else 320, dtype=dtype), draw(6, 192, dtype=dtype)
    results = []
    for begin in (solves.begin_solves_triton, solves.begin_solves_torch):
        filled = draw(4, 3, 64), draw(4, dtype=torch.int64), torch.zeros_like(lm_outputs[:4])
        results.append((*filled, begin(*filled, jobs, lm_outputs, table)))
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("fault", [torch.nan, -torch.inf])
def test_solves_end_as_defined(draw, jobs, fault):
    dtype = torch.bfloat16 if HAS_GPU else torch.float32
    x, margin, before = draw(4, 3, 64), draw(160), draw(6, 192, dtype=dtype)
    x[2, 2, 63] = fault
    hidden = (margin * torch.tensor([[1], [-1], [1], [0]], device=DEVICE)).to(dtype)
    tables = []
    for end in (solves.end_solves_triton, solves.end_solves_torch):
        tables.append(before.clone())
        tokens = torch.zeros(5, dtype=torch.int64, device=DEVICE)
        end(x, hidden, margin, jobs, tables[-1], tokens, 999)
        assert tokens.tolist() == [101, 103, 200, 999, 0]
    torch.testing.assert_close(*tables, rtol=0, atol=0, equal_nan=True)
