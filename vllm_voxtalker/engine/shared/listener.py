"""Where the listener fits in vLLM's configuration."""

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_voxtalker.listening.files import gpu_bytes, read_config
from vllm_voxtalker.settings import Settings


def listener_bytes(config: VllmConfig) -> int:
    """What all API workers' listeners take on a GPU. A bad name raises `ValueError`."""
    name = Settings.from_additional_config(config.additional_config).listener
    if name is None:
        return 0
    return gpu_bytes(read_config(name)) * config.parallel_config._api_process_count


def listener_device(config: VllmConfig) -> str:
    """The first engine's card."""
    if current_platform.is_cpu():
        return "cpu"
    if not (assigned := config.parallel_config.assigned_physical_gpu_ids):
        return "cuda:0"
    visible = range(current_platform.device_count())
    physical = list(map(current_platform.visible_device_id_to_physical_device_id, visible))
    return f"cuda:{physical.index(assigned[0])}"
