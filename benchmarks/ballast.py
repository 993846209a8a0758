"""Takes GPU memory away, so that a large card looks like a small one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def leaving_free(gib: float) -> Iterator[None]:
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    ballast = torch.empty(max(0, free - int(gib * 2**30)), dtype=torch.uint8, device="cuda")
    try:
        yield
    finally:
        del ballast
        torch.cuda.empty_cache()
