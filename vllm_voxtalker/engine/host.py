"""Checks a GPU host before the weights load: its driver, its cards and its C compiler."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import NamedTuple

import psutil
import torch
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_voxtalker.engine import probe
from vllm_voxtalker.engine.shared.listener import local_devices
from vllm_voxtalker.errors import StartError

FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
PROBE_SECONDS = 120


class Card(NamedTuple):
    name: str
    architecture: int  # 89 for compute capability 8.9
    is_integrated: bool
    free: int  # beside one CUDA context
    total: int


def check_host(config: VllmConfig) -> list[Card]:
    """The cards of this host's engines. A process that starts no engine gets none."""
    parallel = config.parallel_config
    if not current_platform.is_cuda():
        raise StartError("VoxCPM2's kernels need an NVIDIA GPU of the Ampere generation or later.")
    if parallel._api_process_count > 1 and parallel._api_process_rank >= 0:
        return []  # an API worker reads the flags again, once the engines hold the memory
    if not parallel.data_parallel_size_local:
        return []
    cards = read_cards(local_devices(config))
    for card in cards:
        if card.architecture < 80:
            raise StartError(
                "VoxCPM2's kernels need an NVIDIA GPU of the Ampere generation or later, and this "
                f"is a {card.name}. If the host has a newer one, name it in CUDA_VISIBLE_DEVICES."
            )
        if card.architecture < 89 and config.model_config.quantization == "fp8":
            raise StartError(
                "--quantization fp8 needs a GPU of the Ada generation or later, and this is a "
                f"{card.name}: remove it."
            )
    check_compiler()
    return cards


def read_cards(ordinals: list[int]) -> list[Card]:
    command = [sys.executable, "-I", "-S", probe.__file__, *map(str, ordinals)]
    try:
        report = json.loads(subprocess.check_output(command, timeout=PROBE_SECONDS))
    except subprocess.SubprocessError as error:
        report = {"version": None, "error": str(error)}
    needed = int((torch.version.cuda or "0").partition(".")[0])
    if report["version"] and (major := report["version"] // 1000) < needed:
        raise StartError(
            f"NVIDIA's driver supports CUDA {major}.{report['version'] % 1000 // 10}, and PyTorch "
            f"needs CUDA {needed}. Install driver {FIRST_DRIVER.get(needed, 'for it')} or later, "
            f"or vLLM's build for CUDA {major}."
        )
    if report["error"]:
        raise StartError(
            f"CUDA can't use the GPU ({report['error']}). See that nvidia-smi lists it with memory "
            "free, that CUDA_VISIBLE_DEVICES names it, and that a container has `--gpus`."
        )
    cards = [Card(**card) for card in report["cards"]]
    # Where the GPU shares the host's memory, CUDA counts the page cache as taken.
    available = psutil.virtual_memory().available
    return [card._replace(free=available) if card.is_integrated else card for card in cards]


def check_compiler() -> None:
    """Triton builds a small Python extension to launch kernels, with the compiler found here."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None or not shutil.which(compiler):
        raise StartError(
            f"Triton needs a C compiler, and {compiler or 'gcc or clang'} was not found. Install "
            "one (`apt install gcc libc6-dev`), or name it in CC."
        )
    headers = sysconfig.get_path("include", "posix_prefix")
    command = [compiler, "-fsyntax-only", f"-I{headers}", "-xc", "-"]
    result = subprocess.run(command, input="#include <Python.h>", capture_output=True, text=True)
    if result.returncode:
        complaint = next((line for line in result.stderr.splitlines() if "error" in line), "failed")
        raise StartError(
            f"Triton needs Python's and the C library's headers ({compiler}: {complaint}). Install "
            f"them (`apt install python{sysconfig.get_python_version()}-dev libc6-dev`)."
        )
