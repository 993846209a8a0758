"""Where the listener fits in vLLM's configuration."""

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from vllm_voxtalker.settings import Settings
from vllm_voxtalker.workers.listener.files import gpu_bytes, read_config
from vllm_voxtalker.workers.listener.listener import Listener
from vllm_voxtalker.workers.supervisor import shared_name


def server_listener(config: VllmConfig) -> Listener | None:
    """For an API worker, if the setting names a model. It is not yet started."""
    settings = Settings.from_additional_config(config.additional_config)
    if not settings.listener:
        return None
    shared_as = shared_name("listener") if config.parallel_config._api_process_count > 1 else None
    device = listener_device(config)
    return Listener(settings.listener, device, settings.max_listen_seconds, shared_as)


def listener_bytes(config: VllmConfig) -> int:
    """What the server's one listener takes on a GPU. A bad name raises `ValueError`."""
    name = Settings.from_additional_config(config.additional_config).listener
    if name is None:
        return 0
    return gpu_bytes(read_config(name))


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
