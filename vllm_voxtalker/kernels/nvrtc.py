"""Compiles and launches the sources in CUDA C++, with the NVRTC library that PyTorch brings."""

import ctypes
import hashlib
import struct
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from cuda.bindings import driver, nvrtc
from torch import Tensor
from triton.runtime.cache import get_cache_manager

from vllm_voxtalker.kernels.launch import overlap, shared_memory

# Programs, the threads and shared bytes of each, and any second dimension of the grid.
Size = tuple[int, int, int] | tuple[int, int, int, int]

# While this is set, `launch` gives it `build`'s arguments, and runs nothing.
instead_of_launch: ContextVar[Callable[..., object] | None] = ContextVar("instead", default=None)


def _ok(answer: tuple[Any, ...]) -> Any:
    status, *results = answer
    if status:
        raise RuntimeError(f"CUDA answered {status.name}.")
    return results[0] if results else None


def source_of(*names: str, **macros: object) -> str:
    """Some definitions, `common.cuh`, and then the files with these paths."""
    lines = (f"#define {key} {int(v) if isinstance(v, bool) else v}\n" for key, v in macros.items())
    files = ((Path(__file__).parent / name).read_text() for name in ("ampere/common.cuh", *names))
    return "".join((*lines, *files))


class BuildTarget(NamedTuple):
    """What a source is compiled for."""

    capability: int
    overlaps: bool  # see `launch.overlap`


@cache
def _target(device: torch.device) -> BuildTarget:
    major, minor = torch.cuda.get_device_capability(device)
    return BuildTarget(10 * major + minor, overlap(device)["OVERLAP"])


def build(source: str, target: BuildTarget) -> bytes:
    """Machine code. It is kept in Triton's cache, so that one folder holds all that is compiled."""
    card = "90a" if target.capability == 90 else target.capability
    flags = f"--gpu-architecture=sm_{card} --std=c++17 -DOVERLAP={target.overlaps:d}"
    options = flags.encode().split()
    key = hashlib.sha256(f"{nvrtc.nvrtcVersion()}{flags}{source}".encode()).hexdigest()
    store = get_cache_manager(key)
    if path := store.get_file("kernel.cubin"):
        return Path(path).read_bytes()
    program = _ok(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(_ok(nvrtc.nvrtcGetProgramLogSize(program)))
        _ok(nvrtc.nvrtcGetProgramLog(program, log))
        # The assembler only remarks on it when it takes a slow way round.
        if status or b"Performance Loss" in log:
            raise RuntimeError(f"A kernel did not compile:\n{log.decode()}")
        code = bytearray(_ok(nvrtc.nvrtcGetCUBINSize(program)))
        _ok(nvrtc.nvrtcGetCUBIN(program, code))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    store.put(bytes(code), "kernel.cubin")
    return bytes(code)


@cache
def _load(source: str, device: torch.device) -> Any:
    module = _ok(driver.cuModuleLoadData(build(source, _target(device))))
    function = _ok(driver.cuModuleGetFunction(module, b"kernel"))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _ok(driver.cuFuncSetAttribute(function, limit, shared_memory(device)))
    return function


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def tiles_of(matrix: Tensor, rows: int, columns: int, *, swizzled: bool) -> bytes:
    """Describes `matrix` to the copy engine, which reads zeros past its edges and writes none."""
    return _describe(matrix.data_ptr(), matrix.itemsize, matrix.shape, (rows, columns), swizzled)


@lru_cache(1024)  # graphs are captured at hundreds of sizes, mostly with the same addresses
def _describe(
    address: int, itemsize: int, shape: tuple[int, ...], tile: tuple[int, int], swizzled: bool
) -> bytes:
    types, swizzles = driver.CUtensorMapDataType, driver.CUtensorMapSwizzle
    description = _ok(
        driver.cuTensorMapEncodeTiled(
            types.CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
            if itemsize == 2
            else types.CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2,
            address,
            [driver.cuuint64_t(size) for size in reversed(shape)],
            [driver.cuuint64_t(shape[1] * itemsize)],
            [driver.cuuint32_t(size) for size in reversed(tile)],
            [driver.cuuint32_t(1)] * 2,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzles.CU_TENSOR_MAP_SWIZZLE_128B
            if swizzled
            else swizzles.CU_TENSOR_MAP_SWIZZLE_NONE,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(description.getPtr(), 128)


@lru_cache(64)
def _configure(size: Size, stream: int, overlaps: bool, together: bool) -> Any:
    overlapped = driver.CUlaunchAttribute()
    overlapped.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlapped.value.programmaticStreamSerializationAllowed = 1
    cooperative = driver.CUlaunchAttribute()
    cooperative.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.blockDimX, config.sharedMemBytes, config.gridDimY = (*size, 1)[:4]
    config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.hStream = driver.CUstream(stream)
    config.attrs = [overlapped, cooperative] if overlaps else [cooperative]
    config.numAttrs = overlaps + together
    return config


def launch(
    source: str,
    device: torch.device,
    size: Size,
    *parameters: bytes | Tensor | None,
    together: bool = False,
) -> None:
    """Run the source's `kernel` on the current stream, overlapped as `launch.overlap` has it.

    With `together`, all its programs run at the same time, so they may wait for one another.
    """
    if instead := instead_of_launch.get():
        instead(source, _target(device))
        return
    values = [p if isinstance(p, bytes) else struct.pack("P", address_of(p)) for p in parameters]
    addresses = (ctypes.c_char_p * len(values))(*values)
    stream = torch.cuda.current_stream(device).cuda_stream
    config = _configure(size, stream, _target(device).overlaps, together)
    _ok(driver.cuLaunchKernelEx(config, _load(source, device), ctypes.addressof(addresses), 0))
