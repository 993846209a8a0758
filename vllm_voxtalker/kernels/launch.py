"""What all kernels share: the choice of implementation, and overlapped launches."""

from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

P = ParamSpec("P")
R = TypeVar("R")

# The interpreter has none of the hardware's approximate functions.
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# As exact as fp32, from three matmuls on the tensor cores.
FP32_MATMULS = tl.constexpr("tf32x3")


def by_device(definition: Callable[P, R], kernel: Callable[P, R]) -> Callable[P, R]:
    """Join two implementations into one function; its first argument's device decides."""

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        return (definition if cast(Tensor, args[0]).is_cpu else kernel)(*args, **kwargs)

    return run


@cache
def architecture(device: torch.device) -> int:
    """The compute capability, such as 90 for Hopper; 0 in Triton's interpreter."""
    if device.type != "cuda":
        return 0
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def shared_memory(device: torch.device) -> int:
    """The most that one program may have."""
    properties: Any = torch.cuda.get_device_properties(device)
    return properties.shared_memory_per_block_optin


@cache
def sm_count(device: torch.device) -> int:
    if device.type == "cpu":
        return 2
    return torch.cuda.get_device_properties(device).multi_processor_count


def overlap(device: torch.device) -> dict[str, Any]:
    """Launch options that let a kernel start while the one before it is finishing.

    A kernel launched with them must call `await_inputs` before it touches any activation.
    """
    supported = architecture(device) >= 90
    return {"OVERLAP": supported, "launch_pdl": supported}


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()
