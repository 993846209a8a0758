"""vLLM's CPU platform, without the compiled kernels that only its CPU build has."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from vllm.logger import init_logger
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.cpu_resource_utils import get_visible_memory_node
from vllm.utils.import_utils import import_pynvml

from vllm_voxtalker.errors import StartError

if TYPE_CHECKING:
    from vllm.config import VllmConfig

logger = init_logger("vllm.voxtalker")

DEFAULT_KV_CACHE_BYTES = 2**30
NVIDIA_DEVICE = Path("/dev/nvidiactl")


@cache
def _define_numa_binding() -> torch.library.Library:
    """The one compiled operator that the CPU worker always calls; here it binds nothing."""
    library = torch.library.Library("_C", "FRAGMENT")
    library.define("init_cpu_memory_env(int[] nodes) -> ()")
    library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
    return library  # the operator lives as long as the cache holds this


def _why_no_gpu() -> str:
    nvml = import_pynvml()
    try:
        nvml.nvmlInit()
        nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        return f"NVIDIA's driver can't be used ({error})"
    return "NVIDIA's driver lists no GPU"


class PortableCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        _define_numa_binding()

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """Those are for triton-cpu; here the runner's kernels run in Triton's interpreter."""

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "vllm_voxtalker.engine.cpu.attention.TorchAttentionBackend"

    @classmethod
    def device_id_to_physical_device_id(cls, device_id: int) -> int:
        """A device is a NUMA node. Data-parallel engines share them where there are too few."""
        nodes = get_visible_memory_node()
        return nodes[device_id % len(nodes)]

    @classmethod
    def check_and_update_config(cls, config: "VllmConfig") -> None:
        from vllm.config import CompilationMode

        if NVIDIA_DEVICE.exists():
            raise StartError(
                f"This host has an NVIDIA GPU, but {_why_no_gpu()}. See that nvidia-smi works: "
                "reboot after an upgrade of the driver, and give a container `--gpus`."
            )
        logger.warning_once("Running on the CPU, which is only fit for tests: %s.", _why_no_gpu())
        config.compilation_config.mode = CompilationMode.NONE
        config.compilation_config.custom_ops = ["none"]
        config.kernel_config.enable_jit_warmup = False
        if config.cache_config.kv_cache_memory_bytes is None:
            config.cache_config.kv_cache_memory_bytes = DEFAULT_KV_CACHE_BYTES
        # vLLM would bind each worker to a NUMA node of its own, and fail where there are too few.
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        # The CPU platform would turn async scheduling off, and add a worker process.
        is_async = config.scheduler_config.async_scheduling
        executor = config.parallel_config.distributed_executor_backend
        super().check_and_update_config(config)
        config.scheduler_config.async_scheduling = is_async
        config.parallel_config.distributed_executor_backend = executor
