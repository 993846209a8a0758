import pytest
import torch

from tests.support.device import DEVICE, HAS_GPU, relative_error
from vllm_voxtalker.kernels.dit_tokens import assemble_torch, assemble_triton
from vllm_voxtalker.kernels.euler import euler_step_torch, euler_step_triton


@pytest.mark.parametrize("branches", [1, 2])
@pytest.mark.parametrize("multistep", [False, True])
def test_euler_step_matches_the_definition_and_holds_finished_rows(draw, branches, multistep):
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
        velocity = previous.clone() if multistep else None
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
