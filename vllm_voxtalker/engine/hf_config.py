"""Lets vLLM read a config.json that names no model type, and a tokenizer with no remote code."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import huggingface_hub
from transformers import PreTrainedConfig
from vllm.tokenizers import registry as vllm_tokenizers
from vllm.transformers_utils import config as vllm_configs

from vllm_voxtalker.model.config import VoxConfig

if TYPE_CHECKING:
    from vllm.config import ModelConfig

ARCHITECTURE = "VoxCPM2ForSpeech"


class VoxtalkerConfig(PreTrainedConfig):
    """Both LMs as the one decoder that vLLM sizes its cache for; `voxcpm2` is the whole file."""

    model_type = "voxtalker"


class VoxConfigParser(vllm_configs.HFConfigParser):
    def parse(
        self,
        model: str | Path,
        trust_remote_code: bool,
        revision: str | None = None,
        code_revision: str | None = None,
        **kwargs: Any,
    ) -> tuple[dict[str, Any], PreTrainedConfig]:
        raw = _read(model, revision, kwargs.get("token"))
        if not _is_voxcpm2(raw):
            return super().parse(model, trust_remote_code, revision, code_revision, **kwargs)
        config = VoxConfig.model_validate(raw)
        shape = config.scaffold
        return raw, VoxtalkerConfig(
            architectures=[ARCHITECTURE],
            dtype=config.dtype,
            vocab_size=config.lm_config.vocab_size,
            hidden_size=shape.hidden,
            intermediate_size=shape.ffn,
            head_dim=shape.head_size,
            num_attention_heads=shape.heads,
            num_key_value_heads=shape.kv_heads,
            num_hidden_layers=shape.layers + config.residual.layers,
            max_position_embeddings=config.max_length,
            voxcpm2=config.model_dump(mode="json"),
        )


def register() -> None:
    # `register_config_parser` would warn of the replacement in every server, whatever its model.
    vllm_configs._CONFIG_FORMAT_TO_CONFIG_PARSER["hf"] = VoxConfigParser
    # vLLM then reads tokenizer.json alone. With --trust-remote-code, AutoTokenizer would run the
    # code that the release names, and which a fine-tune's folder lacks.
    vllm_tokenizers._MODEL_TYPES_WITH_INCORRECT_TOKENIZER_CLASS.add(VoxtalkerConfig.model_type)


def names_speech_model(model: str, args: Namespace) -> bool:
    """Before vLLM has read its configuration. If that can't be read, the start will say why."""
    try:
        return _is_voxcpm2(_read(model, args.revision, args.hf_token))
    except (OSError, ValueError):
        return False


def _read(model: str | Path, revision: str | None, token: Any) -> dict[str, Any]:
    offline = huggingface_hub.constants.HF_HUB_OFFLINE
    return PreTrainedConfig.get_config_dict(
        model, revision=revision, token=token, local_files_only=offline
    )[0]


def _is_voxcpm2(raw: dict[str, Any]) -> bool:
    return raw.get("architecture") == "voxcpm2"


def is_speech_model(model_config: "ModelConfig") -> bool:
    return model_config.hf_config.model_type == VoxtalkerConfig.model_type


def vox_config(model_config: "ModelConfig") -> VoxConfig:
    return VoxConfig.model_validate(model_config.hf_config.voxcpm2)
