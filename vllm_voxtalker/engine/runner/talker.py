"""The model as vLLM sees it: the networks, with vLLM's paged cache in both LMs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.distributed import get_tp_group
from vllm.model_executor.model_loader.weight_utils import maybe_download_from_modelscope
from vllm.model_executor.models.interfaces import SupportsLoRA, SupportsMultiModal
from vllm.multimodal import MULTIMODAL_REGISTRY

from vllm_voxtalker.engine.compat import INT8
from vllm_voxtalker.engine.hf_config import vox_config
from vllm_voxtalker.engine.runner.adapters import fetch_adapter, new_bank
from vllm_voxtalker.engine.runner.attention import PagedAttention
from vllm_voxtalker.engine.shared.clips import ClipInfo, LongestClips, ProfilingProcessor
from vllm_voxtalker.model.checkpoint import WEIGHT_FILES, Checkpoint, find_vae, read_vae
from vllm_voxtalker.model.networks import Networks
from vllm_voxtalker.model.transformer import Precision, Shard
from vllm_voxtalker.settings import Settings


@MULTIMODAL_REGISTRY.register_processor(
    ProfilingProcessor, info=ClipInfo, dummy_inputs=LongestClips
)
class Talker(nn.Module, SupportsMultiModal, SupportsLoRA):
    # Keeps vLLM's loader away from audiovae.safetensors, which `load_weights` reads itself.
    allow_patterns_overrides = WEIGHT_FILES
    networks: Networks

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        self._vllm_config = vllm_config
        self._vox = vox_config(vllm_config.model_config)
        group = get_tp_group()
        self._shard = Shard(group.rank_in_group, group.world_size, group.all_reduce)
        shape = self._vox.scaffold
        heads = shape.heads // group.world_size, shape.kv_heads // group.world_size
        layers = [
            PagedAttention(vllm_config, *heads, shape.head_size, f"attentions.{layer}")
            for layer in range(shape.layers + self._vox.residual.layers)
        ]
        self.attentions, self._attends = nn.ModuleList(layers), [layer.attend for layer in layers]
        self._device = torch.empty(0).device  # vLLM builds a model under its target device

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        config = self._vllm_config
        model = config.model_config
        # vLLM takes a ModelScope repository whole, and one of Hugging Face without the VAE.
        source = maybe_download_from_modelscope(model.model, model.revision) or model.model
        vae = find_vae(source, model.revision, config.load_config.download_dir)
        settings = Settings.from_additional_config(config.additional_config)
        half = self._device.type == "cuda" and model.dtype != torch.float32
        merged = fetch_adapter(settings.merge_lora) if settings.merge_lora else None
        self.networks = Networks(
            Checkpoint([*weights, *read_vae(vae).items()], self._device, merged),
            self._vox,
            self._attends,
            model.max_model_len,
            Precision(model.dtype, model.quantization == "fp8", model.quantization == INT8),
            torch.float16 if half and not settings.float32_vae else torch.float32,
            self._shard,
            new_bank(config, self._device),
        )

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        *,
        audio: Tensor,
        is_audio: Tensor,
        adapters: Tensor | None,
        **_: Any,
    ) -> Tensor:
        self.networks.bank.choose(adapters)
        return self.networks.backbone(input_ids, positions, audio, is_audio)

    def embed_multimodal(
        self, samples: Iterable[Tensor], padding: Tensor, **_: Any
    ) -> list[Tensor]:
        """Each clip's latents, [patches, patch values]."""
        clips = map(nn.functional.pad, samples, padding.tolist())
        return [self.networks.vae_encoder(clip).to(self.networks.dtype) for clip in clips]

    def embed_input_ids(self, input_ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return self.networks.backbone.embed(input_ids)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Only vLLM's warm-up requests get here: they ask for prompt logprobs."""
        return hidden_states.new_zeros(len(hidden_states), self._vox.lm_config.vocab_size)

    def get_language_model(self) -> nn.Module:
        return self

    @classmethod
    def get_placeholder_str(cls, modality: str, i: int) -> None:
        return None

    @staticmethod
    def get_model_state_cls() -> type:
        from vllm_voxtalker.engine.runner.state import SpeechState

        return SpeechState
