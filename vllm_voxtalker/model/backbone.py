"""The two autoregressive LMs and the quantiser between them. The caller brings the attention."""

from collections.abc import Callable, Sequence

from torch import Tensor

from vllm_voxtalker.kernels.lm_inputs import embed, residual_input, scaffold_input, snap
from vllm_voxtalker.kernels.rowwise import rms_norm
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import StackShape, VoxConfig
from vllm_voxtalker.model.transformer import Layer, Precision, Shard, rope_table

# One layer's causal attention over its cache. It takes what `attend_paged` does, but for the pages.
Attention = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class CausalStack:
    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        shape: StackShape,
        attentions: Sequence[Attention],
        rope: Tensor | None,
        precision: Precision,
        shard: Shard,
        bank: AdapterBank,
    ) -> None:
        self._layers = [
            (Layer(checkpoint, f"{name}.layers.{i}", shape, precision, shard, bank), attention)
            for i, attention in enumerate(attentions)
        ]
        self._gain = checkpoint.take(f"{name}.norm.weight", shape.hidden, dtype=precision.dtype)
        self._rope = rope
        self._eps = shape.eps

    def __call__(self, stream: Tensor, positions: Tensor) -> Tensor:
        """[tokens, hidden] -> the same. `stream` is overwritten."""
        for layer, attention in self._layers:
            stream = layer.finish(stream, attention(layer.qkv(stream), positions, self._rope))
        return rms_norm(stream, self._eps, self._gain)


class Backbone:
    def __init__(
        self,
        checkpoint: Checkpoint,
        config: VoxConfig,
        attentions: Sequence[Attention],
        max_positions: int,
        precision: Precision,
        shard: Shard,
        bank: AdapterBank,
    ) -> None:
        """`attentions` has the scaffold LM's layers first, then the residual LM's."""
        lm, shape, dtype = config.lm_config, config.scaffold, precision.dtype
        hidden, levels = shape.hidden, config.scalar_quantization_latent_dim
        rope = rope_table(lm, shape.head_size, max_positions, checkpoint.device)
        self._embedding = checkpoint.take(
            "base_lm.embed_tokens.weight", lm.vocab_size, hidden, dtype=dtype
        ).mul_(lm.scale_emb if lm.use_mup else 1)
        self._scaffold = CausalStack(
            checkpoint, "base_lm", shape, attentions[: shape.layers], rope, precision, shard, bank
        )
        self._residual = CausalStack(
            checkpoint,
            "residual_lm",
            config.residual,
            attentions[shape.layers :],
            None if config.residual_lm_no_rope else rope,
            precision,
            shard,
            bank,
        )
        self._fsq_in = checkpoint.dense("fsq_layer.in_proj", levels, hidden, dtype)
        self._fsq_out = checkpoint.dense("fsq_layer.out_proj", hidden, levels, dtype)
        self._fsq_scale = config.scalar_quantization_scale
        self._fuse = bank.adapt(checkpoint.dense("fusion_concat_proj", hidden, 2 * hidden, dtype))

    def embed(self, ids: Tensor) -> Tensor:
        return embed(ids, self._embedding)

    def __call__(self, ids: Tensor, positions: Tensor, audio: Tensor, is_audio: Tensor) -> Tensor:
        """Both LMs' outputs side by side: [tokens, 2 * hidden].

        `audio` [tokens, hidden] is the local encoder's output, read only where `is_audio`.
        """
        plain = self._scaffold(scaffold_input(audio, is_audio, ids, self._embedding), positions)
        quantized = self._fsq_out(snap(self._fsq_in(plain), self._fsq_scale))
        both = residual_input(audio, is_audio, quantized, plain)
        both[:, plain.shape[1] :] = self._residual(self._fuse(both), positions)
        return both
