import numpy as np
import torch

from vllm_voxtalker.engine.runner.graphs import Mirror


def test_a_mirror_starts_with_what_was_last_written():
    rng, mirror = np.random.default_rng(0), Mirror(torch.full((4,), 7))
    for _ in range(200):
        array = rng.integers(2, size=rng.integers(5))
        mirror.write(array)
        assert mirror.tensor[: len(array)].tolist() == array.tolist()
