"""The entry points that vLLM calls, in the front end, the engine core and every worker."""

import os

SUPPORTED_VLLM = ("0.35.", "0.36.")


def find_platform() -> str | None:
    """Offer the CPU, but only where vLLM would otherwise find no device at all."""
    if not _is_vllm_supported():
        return None  # our platform might fail to import before `register` could say why

    from vllm.platforms import builtin_platform_plugins

    if any(detect() for detect in builtin_platform_plugins.values()):
        return None
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or vLLM takes the missing driver for a missing Triton
    return "vllm_voxtalker.engine.cpu.platform.PortableCpuPlatform"


def register() -> None:
    """Teach vLLM the model. Everything registered here leaves other models as they were."""
    import vllm

    if not _is_vllm_supported():
        raise RuntimeError(
            f"vllm-voxtalker needs vLLM {SUPPORTED_VLLM}x, but {vllm.__version__} is installed. "
            f"Install 'vllm=={SUPPORTED_VLLM}*', or leave voxtalker out of VLLM_PLUGINS."
        )

    from vllm.model_executor.models.config import MODELS_CONFIG_MAP
    from vllm.renderers.registry import RENDERER_REGISTRY

    from vllm_voxtalker.engine import defaults, hf_config, registry

    hf_config.register()
    registry.register()
    MODELS_CONFIG_MAP[hf_config.ARCHITECTURE] = defaults.SpeechDefaults
    RENDERER_REGISTRY.renderers["hf"] = ("vllm_voxtalker.engine.front.renderer", "choose_renderer")


def _is_vllm_supported() -> bool:
    import vllm

    return vllm.__version__.startswith(SUPPORTED_VLLM)
