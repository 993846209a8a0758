"""All of VoxCPM2's networks, from one checkpoint."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from vllm_voxtalker.model.adapter_bank import NO_ADAPTERS, AdapterBank
from vllm_voxtalker.model.backbone import Attention, Backbone
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.dit import Dit, StopHead
from vllm_voxtalker.model.local_encoder import LocalEncoder
from vllm_voxtalker.model.transformer import WHOLE, Precision, Shard
from vllm_voxtalker.model.vae import VaeDecoder, VaeEncoder


class Networks:
    def __init__(
        self,
        checkpoint: Checkpoint,
        config: VoxConfig,
        attentions: Sequence[Attention],
        max_positions: int,
        precision: Precision,
        vae_dtype: torch.dtype,
        shard: Shard = WHOLE,
        bank: AdapterBank = NO_ADAPTERS,
    ) -> None:
        self.config = config
        self.dtype = precision.dtype
        self.device = checkpoint.device
        self.bank = bank
        self.backbone = Backbone(
            checkpoint, config, attentions, max_positions, precision, shard, bank
        )
        self.local_encoder = LocalEncoder(checkpoint, config, precision.dtype, bank)
        self.dit = Dit(checkpoint, config, replace(precision, int8=False), bank)
        self.stop_head = StopHead(checkpoint, config, precision.dtype)
        self.vae_encoder = VaeEncoder(checkpoint, config)
        self.vae_decoder = VaeDecoder(checkpoint, config, vae_dtype)
        checkpoint.check_all_used()
