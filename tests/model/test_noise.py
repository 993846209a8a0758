import torch
from scipy import stats

from vllm_voxtalker.kernels import solves
from vllm_voxtalker.model import flow


def draw(seeds, positions):
    keys = torch.tensor([flow.stream_key(seed) for seed in seeds])
    return solves.noise(keys, torch.tensor(positions), 256)


def test_noise_is_standard_normal():
    values = draw(range(400), [7] * 400).flatten()
    assert stats.kstest(values, "norm").pvalue > 0.01


def test_noise_depends_on_seed_and_position_and_not_on_the_batch():
    rows = draw([1, 2, 1, 1], [5, 5, 6, 5])
    assert torch.equal(rows[0], rows[3])
    assert torch.equal(rows[2], draw([1], [6])[0])


def test_neighbouring_seeds_and_positions_are_unrelated():
    rows = draw([seed for seed in range(8) for _ in range(8)], list(range(8)) * 8)
    assert (torch.corrcoef(rows) - torch.eye(64)).abs().max() < 0.3
