import torch

HAS_GPU = torch.cuda.device_count() > 0
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")


def relative_error(got, wanted):
    """NaN if either holds one, which fails every comparison."""
    got, wanted = (torch.as_tensor(x).cpu().double() for x in (got, wanted))
    assert got.shape == wanted.shape
    return float((got - wanted).norm() / wanted.norm())
