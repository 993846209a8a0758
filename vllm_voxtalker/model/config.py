"""A checkpoint's config.json, typed. Variants that the networks don't implement are refused."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict


class _ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True)


class RopeScaling(_ConfigSection):
    type: Literal["longrope"]
    long_factor: tuple[float, ...]
    short_factor: tuple[float, ...]
    original_max_position_embeddings: int


class LmConfig(_ConfigSection):
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    num_hidden_layers: int
    kv_channels: int | None = None
    vocab_size: int
    rms_norm_eps: float
    max_position_embeddings: int
    rope_theta: float
    rope_scaling: RopeScaling
    no_rope: Literal[False] = False
    use_mup: bool = True
    scale_emb: float
    scale_depth: float


class LocalConfig(_ConfigSection):
    hidden_dim: int
    ffn_dim: int
    num_heads: int
    num_layers: int
    kv_channels: int | None = None
    dit_mean_mode: Literal[False] = False


class VaeConfig(_ConfigSection):
    encoder_dim: int = 128
    encoder_rates: tuple[int, ...] = (2, 5, 8, 8)
    latent_dim: int = 64
    decoder_dim: int = 2048
    decoder_rates: tuple[int, ...] = (8, 6, 5, 2, 2, 2)
    sample_rate: int = 16_000
    out_sample_rate: int = 48_000
    sr_bin_boundaries: tuple[int, ...] = (20_000, 30_000, 40_000)
    depthwise: Literal[True] = True
    use_noise_block: Literal[False] = False
    cond_type: Literal["scale_bias", "scale_bias_init"] = "scale_bias"
    cond_out_layer: Literal[False] = False


@dataclass(frozen=True)
class StackShape:
    """One of the model's four transformers."""

    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    layers: int
    eps: float
    branch_scale: float  # on each branch, before it joins the residual stream


class VoxConfig(_ConfigSection):
    lm_config: LmConfig
    encoder_config: LocalConfig
    dit_config: LocalConfig
    audio_vae_config: VaeConfig = VaeConfig()
    patch_size: int = 4
    feat_dim: int = 64
    residual_lm_num_layers: int = 8
    residual_lm_no_rope: bool = False
    scalar_quantization_latent_dim: int = 512
    scalar_quantization_scale: int = 9
    max_length: int = 8192
    dtype: str = "bfloat16"

    @property
    def patch_values(self) -> int:
        return self.patch_size * self.feat_dim

    @property
    def clip_samples_per_patch(self) -> int:
        return self.patch_size * math.prod(self.audio_vae_config.encoder_rates)

    @property
    def samples_per_patch(self) -> int:
        return self.patch_size * math.prod(self.audio_vae_config.decoder_rates)

    @property
    def patch_seconds(self) -> float:
        return self.samples_per_patch / self.audio_vae_config.out_sample_rate

    @property
    def scaffold(self) -> StackShape:
        return self._lm_shape(self.lm_config.num_hidden_layers)

    @property
    def residual(self) -> StackShape:
        return self._lm_shape(self.residual_lm_num_layers)

    @property
    def encoder(self) -> StackShape:
        return self._shape(self.encoder_config)

    @property
    def dit(self) -> StackShape:
        return self._shape(self.dit_config)

    def _lm_shape(self, layers: int) -> StackShape:
        lm = self.lm_config
        return self._shape(
            LocalConfig(
                hidden_dim=lm.hidden_size,
                ffn_dim=lm.intermediate_size,
                num_heads=lm.num_attention_heads,
                num_layers=layers,
                kv_channels=lm.kv_channels,
            )
        )

    def _shape(self, own: LocalConfig) -> StackShape:
        lm = self.lm_config
        return StackShape(
            hidden=own.hidden_dim,
            ffn=own.ffn_dim,
            heads=own.num_heads,
            kv_heads=lm.num_key_value_heads,
            head_size=own.kv_channels or own.hidden_dim // own.num_heads,
            layers=own.num_layers,
            eps=lm.rms_norm_eps,
            branch_scale=lm.scale_depth / math.sqrt(own.num_layers) if lm.use_mup else 1.0,
        )
