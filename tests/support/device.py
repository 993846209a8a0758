import pytest
import torch

HAS_GPU = torch.cuda.device_count() > 0
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
# Between two results in FP8, a few of whose values round apart. The interpreter is less exact.
FP8_TOLERANCE = 0.02 if HAS_GPU else 0.15
needs_fp8 = pytest.mark.skipif(
    HAS_GPU and torch.cuda.get_device_capability() < (8, 9), reason="needs FP8"
)
on_hopper = pytest.mark.skipif(
    not HAS_GPU or torch.cuda.get_device_capability()[0] != 9, reason="needs Hopper"
)


def relative_error(got, wanted):
    """NaN if either holds one, which fails every comparison."""
    got, wanted = (torch.as_tensor(x).cpu().double() for x in (got, wanted))
    assert got.shape == wanted.shape
    return float((got - wanted).norm() / wanted.norm())
