"""The versions of vLLM that we support, and all that differs between them.

Any version may import this module, so it imports nothing of vLLM's as it loads.
"""

from typing import Any

from vllm_voxtalker.errors import StartError

VERSIONS = ("0.35", "0.36")  # oldest first
REQUIREMENT = "vllm>=0.35,<0.37"
INT8 = "int8_per_channel_weight_only"  # their name for int8 weights, as a --quantization


def minor_version() -> str:
    import vllm

    return ".".join(vllm.__version__.split(".")[:2])


def require_supported_version() -> None:
    if (version := minor_version()) not in VERSIONS:
        raise StartError(
            f"vllm-voxtalker runs VoxCPM2 on vLLM {' or '.join(VERSIONS)}, but {version} is "
            f"installed. Run `pip install '{REQUIREMENT}'`, or upgrade vllm-voxtalker."
        )


def broken_install(error: Exception) -> str:
    return (
        f"vllm-voxtalker can't be imported ({type(error).__name__}: {error}). "
        "Install it again, with its dependencies: `pip install .` in its folder."
    )


def is_unset(value: object) -> bool:
    """Whether the user left a field of the configuration to vLLM. 0.36 marks it with a sentinel."""
    if minor_version() == "0.35":
        return value is None
    from vllm.config.utils import is_runtime_default

    return value is None or is_runtime_default(value)


def unsupported_options(config: Any) -> dict[str, bool]:
    """Options to refuse that not every version has, and whether each is used."""
    if minor_version() == "0.35":
        return {}
    from vllm import envs

    return {
        "--model-share-config": config.model_share_config is not None,
        # A kernel that first ran while its graph was being captured would be compiled there.
        "VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME": envs.VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME,
    }
