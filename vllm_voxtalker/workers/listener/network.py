"""Whisper in one pass, with the text as the decoder's input.

The layers are Transformers'. Its own forward pass takes only 30 s, and gives cross-attention only
for every head, unfused. Nothing here waits for the device, so a CUDA graph can hold all of it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

KeysAndValues = list[tuple[Tensor, Tensor]]


class Network:
    def __init__(self, model: Any, extractor: Any) -> None:
        self._encoder, self._decoder = model.model.encoder, model.model.decoder
        self._hop = extractor.hop_length
        self._filters = torch.tensor(
            extractor.mel_filters, dtype=torch.float32, device=model.device
        )
        # The Fourier transform as a product: cuFFT would make plans.
        size = extractor.n_fft
        basis = torch.view_as_real(torch.fft.rfft(torch.diag(torch.hann_window(size))))
        self._basis = basis.reshape(size, -1).to(model.device)
        self._aligning_heads: list[list[int]] = [[] for _ in self._decoder.layers]
        for layer, head in model.generation_config.alignment_heads:
            self._aligning_heads[layer].append(head)

    def features(self, samples: Tensor) -> Tensor:
        """Log-mel, [rows, bands, hops], in the model's dtype."""
        size = len(self._basis)
        padded = functional.pad(samples[:, None], (size // 2, size // 2), "reflect")[:, 0]
        spectrum = padded.unfold(1, size, self._hop)[:, :-1] @ self._basis
        power = spectrum.square().unflatten(2, (-1, 2)).sum(3)
        mel = (power @ self._filters).clamp(min=1e-10).log10()
        mel = torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8)
        return ((mel + 4) / 4).transpose(1, 2).to(self._encoder.conv1.weight.dtype).contiguous()

    def encode(self, samples: Tensor) -> Tensor:
        """[rows, frames, width], for a window of any length up to 30 s."""
        encoder = self._encoder
        x = functional.gelu(encoder.conv1(self.features(samples)))
        x = functional.gelu(encoder.conv2(x)).transpose(1, 2).contiguous()
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            x = x + _attend_to_self(layer, x, is_causal=False)
            x = x + _feed_forward(layer, x)
        return encoder.layer_norm(x)

    def keys_and_values(self, encoded: Tensor) -> KeysAndValues:
        return [_keys_and_values(layer.encoder_attn, encoded) for layer in self._decoder.layers]

    def decode(self, ids: Tensor, audio: KeysAndValues) -> tuple[Tensor, Tensor]:
        """The last states, and the aligning heads' logits: [rows, heads, tokens, frames]."""
        decoder, aligning = self._decoder, []
        x = decoder.embed_tokens(ids) + decoder.embed_positions.weight[: ids.shape[1]]
        for layer, (keys, values), heads in zip(
            decoder.layers, audio, self._aligning_heads, strict=True
        ):
            x = x + _attend_to_self(layer, x, is_causal=True)
            attention = layer.encoder_attn
            queries = _split(attention, attention.q_proj(layer.encoder_attn_layer_norm(x)))
            aligning += [(queries[:, h] * attention.scaling) @ keys[:, h].mT for h in heads]
            x = x + _attend(attention, queries, keys, values, is_causal=False)
            x = x + _feed_forward(layer, x)
        return decoder.layer_norm(x), torch.stack(aligning, 1)

    def logits(self, states: Tensor) -> Tensor:
        return functional.linear(states, self._decoder.embed_tokens.weight).float()


def _split(attention: Any, x: Tensor) -> Tensor:
    return x.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)


def _keys_and_values(attention: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    return _split(attention, attention.k_proj(x)), _split(attention, attention.v_proj(x))


def _attend(
    attention: Any, queries: Tensor, keys: Tensor, values: Tensor, is_causal: bool
) -> Tensor:
    mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def _attend_to_self(layer: Any, x: Tensor, is_causal: bool) -> Tensor:
    attention, x = layer.self_attn, layer.self_attn_layer_norm(x)
    queries = _split(attention, attention.q_proj(x))
    return _attend(attention, queries, *_keys_and_values(attention, x), is_causal)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    return layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(x))))
