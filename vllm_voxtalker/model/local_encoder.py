"""Turns a patch of latents into the LMs' input."""

import torch
from torch import Tensor

from vllm_voxtalker.kernels.rowwise import rms_norm
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.transformer import LocalStack, Precision


class LocalEncoder:
    def __init__(
        self, checkpoint: Checkpoint, config: VoxConfig, dtype: torch.dtype, bank: AdapterBank
    ) -> None:
        shape, name = config.encoder, "feat_encoder"
        hidden = shape.hidden
        self._summary = checkpoint.take(f"{name}.special_token", 1, 1, 1, hidden, dtype=dtype)[0]
        self._in = checkpoint.dense(f"{name}.in_proj", hidden, config.feat_dim, dtype)
        self._stack = LocalStack(
            checkpoint, f"{name}.encoder", shape, config.lm_config, Precision(dtype)
        )
        gain = checkpoint.take(f"{name}.encoder.norm.weight", hidden)
        out = checkpoint.dense("enc_to_lm_proj", config.scaffold.hidden, hidden, torch.float32)
        self._out = bank.adapt(out.after_gain(gain, dtype), gain)
        self._eps = shape.eps

    def __call__(self, patches: Tensor) -> Tensor:
        """[patches, frames, latent] -> [patches, LM hidden]."""
        tokens = torch.cat((self._summary.expand(len(patches), -1, -1), self._in(patches)), 1)
        return self._out(rms_norm(self._stack(tokens, range(1)), self._eps))
