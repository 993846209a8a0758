"""How much memory the weights and the cache take, from the config alone."""

from vllm_voxtalker.model.config import StackShape, VoxConfig


def stack_weights(shape: StackShape) -> int:
    attention = 2 * shape.head_size * (shape.heads + shape.kv_heads)
    return shape.layers * shape.hidden * (attention + 3 * shape.ffn)


def weight_bytes(
    config: VoxConfig, width: int, fp8: bool = False, int8: bool = False, shards: int = 1
) -> int:
    """On one card, with `width` bytes to a value. It is right to about 1%."""
    vae, hidden = config.audio_vae_config, config.scaffold.hidden
    lms = stack_weights(config.scaffold) + stack_weights(config.residual)
    matmuls = lms // shards * (1 if fp8 or int8 else width)
    matmuls += stack_weights(config.dit) * (1 if fp8 else width)
    if int8:  # at many rows, one matrix at a time is widened
        matmuls += 2 * hidden * config.scaffold.ffn // shards * width
    rest = stack_weights(config.encoder) + hidden * (config.lm_config.vocab_size + 6 * hidden)
    rest += sum(
        (stride + 1) * (vae.decoder_dim >> stage) ** 2
        for stage, stride in enumerate(vae.decoder_rates)
    )
    clip_encoder = sum(
        (4 * stride + 3) * (vae.encoder_dim << stage) ** 2
        for stage, stride in enumerate(vae.encoder_rates)
    )
    return matmuls + rest * width + clip_encoder * 4


def lora_values_per_rank(config: VoxConfig) -> int:
    """Of one adapter that targets every layer. A fused matmul has rows for each of its parts."""

    def stack(shape: StackShape) -> int:
        heads = shape.head_size * (4 * shape.heads + 6 * shape.kv_heads)
        return shape.layers * (7 * shape.hidden + heads + 5 * shape.ffn)

    return stack(config.scaffold) + stack(config.residual) + stack(config.dit)


def cache_bytes_per_token(config: VoxConfig, width: int, shards: int = 1) -> int:
    layers = config.scaffold.layers + config.residual.layers
    return 2 * layers * config.scaffold.kv_heads // shards * config.scaffold.head_size * width
