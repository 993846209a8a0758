"""Where the listener fits in vLLM's configuration."""

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_voxtalker.settings import Settings
from vllm_voxtalker.workers.listener.files import gpu_bytes, read_config


def listener_bytes(config: VllmConfig) -> int:
    """What all API workers' listeners take on a GPU. A bad name raises `ValueError`."""
    name = Settings.from_additional_config(config.additional_config).listener
    if name is None:
        return 0
    return gpu_bytes(read_config(name)) * config.parallel_config._api_process_count


def listener_device(config: VllmConfig) -> str:
    """The first engine's card."""
    return "cpu" if current_platform.is_cpu() else f"cuda:{local_devices(config)[0]}"


def local_devices(config: VllmConfig) -> list[int]:
    """CUDA's numbers for the cards of this host's engines, and at least one."""
    parallel, visible = config.parallel_config, range(current_platform.device_count())
    engines = parallel.data_parallel_size_local
    count = engines * parallel.local_world_size if engines else 1
    if assigned := parallel.assigned_physical_gpu_ids:
        physical = list(map(current_platform.visible_device_id_to_physical_device_id, visible))
        if missing := [number for number in assigned if number not in physical]:
            raise ValueError(f"--device-ids names GPU {missing[0]}, and CUDA sees only {physical}.")
        return list(map(physical.index, assigned[:count]))
    return list(visible[:count]) or [0]
