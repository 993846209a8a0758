import torch

from tests.support.device import DEVICE, HAS_GPU
from vllm_voxtalker.kernels.euler import euler_step_torch, euler_step_triton


def test_euler_step_matches_the_definition_and_holds_finished_rows(draw):
    x, guidance = draw(3, 256), draw(3).abs()
    velocities = draw(3, 2, 256, dtype=torch.bfloat16 if HAS_GPU else torch.float32)
    sizes = torch.tensor([0.3, 0.1, 0.0], device=DEVICE)
    results = []
    for euler_step in (euler_step_triton, euler_step_torch):
        moved, step = x.clone(), torch.tensor([0, 2, 1], device=DEVICE)
        euler_step(moved, velocities, guidance, step, sizes)
        assert step.tolist() == [1, 2, 2]
        assert torch.equal(moved[1], x[1])
        results.append(moved)
    torch.testing.assert_close(*results)
