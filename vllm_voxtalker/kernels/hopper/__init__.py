"""Kernels in CUDA C++ for what only Hopper has: its copy engine, clusters and wide matmuls."""

from vllm_voxtalker.kernels import nvrtc

SHARED_BYTES = 227 * 1024  # the most that a program may have


def source_of(*names: str, **macros: object) -> str:
    return nvrtc.source_of(*(f"hopper/{name}" for name in ("ptx.cuh", *names)), **macros)
