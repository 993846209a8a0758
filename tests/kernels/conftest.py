"""With no GPU, kernels run small in Triton's interpreter; with one, at the real sizes."""

import pytest
import torch

from tests.support.device import DEVICE


@pytest.fixture
def draw():
    generator = torch.Generator(DEVICE).manual_seed(0)

    def draw(*shape, dtype=torch.float32, scale=1.0):
        return (scale * torch.randn(shape, generator=generator, device=DEVICE)).to(dtype)

    return draw
