"""The causal AudioVAE: clips to latents, and latents to streamed audio.

Activations are [batch, frames, channels]. A strided convolution reads `stride` frames as one
wide frame, and a transposed one writes them as one, so both are two-tap convolutions here.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_voxtalker.kernels.causal_conv import Conv, conv
from vllm_voxtalker.kernels.history import History, ring_length
from vllm_voxtalker.kernels.residual_unit import ResidualUnit, residual_unit
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig

DILATIONS = (1, 3, 9)
TAPS = 7
SAMPLE_RUN = 16  # the last layer makes this many at once, so as not to read each frame for each tap
ENCODER_RUN = 64  # patches encoded at once: a whole minute would take 1.4 GiB


@dataclass(frozen=True)
class _Reader:
    checkpoint: Checkpoint
    dtype: torch.dtype

    def weights(self, name: str, *shape: int, outputs: int | None = None) -> tuple[Tensor, Tensor]:
        """A convolution's weight, with its weight norm applied, and its bias."""
        direction = self.checkpoint.take(f"{name}.weight_v", *shape)
        length = self.checkpoint.take(f"{name}.weight_g", shape[0], 1, 1)
        weight = direction * (length / direction.norm(dim=(1, 2), keepdim=True))
        return weight, self.checkpoint.take(f"{name}.bias", outputs or shape[0])

    def snake(self, name: str, channels: int) -> list[Tensor]:
        alpha = self.checkpoint.take(f"{name}.alpha", 1, channels, 1).flatten()
        return [alpha, 1 / (alpha + 1e-9)]

    def plain_snake(self, name: str, channels: int) -> Tensor:
        alpha, inverse = self.snake(name, channels)
        return torch.stack((alpha, inverse, torch.ones_like(alpha), torch.zeros_like(alpha)))

    def conv(self, weight: Tensor, bias: Tensor) -> Conv:
        """From a weight in PyTorch's order, [outputs, channels, taps]."""
        return Conv(weight.permute(2, 0, 1).to(self.dtype).contiguous(), bias)

    def units(self, name: str, first: int, channels: int) -> list[ResidualUnit]:
        units = []
        for index, dilation in enumerate(DILATIONS, first):
            part = f"{name}.{index}.block"
            snakes = self.snake(f"{part}.0", channels) + self.snake(f"{part}.2", channels)
            taps, tap_bias = self.weights(f"{part}.1", channels, 1, TAPS)
            weight, bias = self.weights(f"{part}.3", channels, channels, 1)
            depthwise = torch.cat((taps[:, 0].T, tap_bias[None])).contiguous()
            pointwise = weight[:, :, 0].to(self.dtype).contiguous()
            units.append(ResidualUnit(torch.stack(snakes), depthwise, dilation, pointwise, bias))
        return units


def _activate_last(layers: list[Conv | ResidualUnit], activation: Tensor) -> None:
    """A convolution's input is activated by the layer that makes it, once rather than per tap."""
    layers[-1] = replace(layers[-1], activation=activation)


def _in_runs(weight: Tensor, run: int) -> Tensor:
    """A convolution to one channel, [channels, taps], as one on wide frames of `run` frames."""
    span = run * (1 + math.ceil((TAPS - 1) / run))
    shifted = torch.stack([F.pad(weight, (span - TAPS - n, n)) for n in reversed(range(run))])
    return shifted.unflatten(2, (-1, run)).permute(0, 3, 1, 2).flatten(1, 2)


def _run(layer: Conv | ResidualUnit, x: Tensor, history: History) -> Tensor:
    x = x.view(len(x), -1, layer.weight.shape[-1])
    return conv(x, layer, history) if isinstance(layer, Conv) else residual_unit(x, layer, history)


def _new_ring(layer: Conv | ResidualUnit, values: int, slots: int) -> Tensor:
    """For a layer that is fed `values` numbers of each stream at a time."""
    channels = layer.weight.shape[-1]
    return layer.weight.new_empty(slots, ring_length(layer.reach, values // channels), channels)


class VaeEncoder:
    """Always in fp32, as in the reference."""

    def __init__(self, checkpoint: Checkpoint, config: VoxConfig) -> None:
        read, vae = _Reader(checkpoint, torch.float32), config.audio_vae_config
        channels = vae.encoder_dim
        self._layers: list[Conv | ResidualUnit] = [
            read.conv(*read.weights("encoder.block.0", channels, 1, TAPS))
        ]
        for index, stride in enumerate(vae.encoder_rates, 1):
            name = f"encoder.block.{index}.block"
            self._layers += read.units(name, 0, channels)
            weight, bias = read.weights(f"{name}.4", 2 * channels, channels, 2 * stride)
            wide = weight.unflatten(2, (2, stride)).permute(0, 3, 1, 2).flatten(1, 2)
            _activate_last(self._layers, read.plain_snake(f"{name}.3", channels))
            self._layers.append(read.conv(wide, bias))
            channels *= 2
        self._layers.append(read.conv(*read.weights("encoder.fc_mu", vae.latent_dim, channels, 3)))
        checkpoint.skip("encoder.fc_logvar.")  # a clip's latents are the mean, never a sample
        self._patch_values = config.patch_values
        self._patch_samples = config.clip_samples_per_patch

    def __call__(self, clip: Tensor) -> Tensor:
        """[samples], a whole number of patches -> [patches, patch values]."""
        patches = len(clip) // self._patch_samples
        count = math.ceil(patches / ENCODER_RUN)
        runs = F.pad(clip.float(), (0, -patches % count * self._patch_samples)).view(count, 1, -1)
        slot = clip.new_zeros(1, dtype=torch.int64)
        rings: list[Tensor] = []
        latents = []
        for run, x in enumerate(runs):
            age = slot + run
            for index, layer in enumerate(self._layers):
                if run == 0:
                    rings.append(_new_ring(layer, x.numel(), 1))
                x = _run(layer, x, History(rings[index], slot, age))
            latents.append(x.view(-1, self._patch_values))
        return torch.cat(latents)[:patches]


class VaeDecoder:
    def __init__(self, checkpoint: Checkpoint, config: VoxConfig, dtype: torch.dtype) -> None:
        read, vae = _Reader(checkpoint, dtype), config.audio_vae_config
        channels, latent = vae.decoder_dim, vae.latent_dim
        taps, tap_bias = read.weights("decoder.model.0", latent, 1, TAPS)
        weight, bias = read.weights("decoder.model.1", channels, latent, 1)
        self._layers: list[Conv | ResidualUnit] = [
            read.conv(weight * taps[:, 0], bias + weight[:, :, 0] @ tap_bias)
        ]
        bounds = vae.sr_bin_boundaries
        checkpoint.take("decoder.sr_bin_boundaries", len(bounds))  # a copy of the config's
        rate_bin = bisect_left(bounds, vae.out_sample_rate)
        for index, stride in enumerate(vae.decoder_rates, 2):
            name, half = f"decoder.model.{index}.block", channels // 2
            for_rate = [
                checkpoint.take(
                    f"decoder.sr_cond_model.{index}.{part}_embed.weight", len(bounds) + 1, channels
                )[rate_bin]
                for part in ("scale", "bias")
            ]
            weight, bias = read.weights(f"{name}.1", channels, half, 2 * stride, outputs=half)
            wide = weight.unflatten(2, (2, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1)
            _activate_last(self._layers, torch.stack(read.snake(f"{name}.0", channels) + for_rate))
            self._layers.append(read.conv(wide, bias.repeat(stride)))
            self._layers += read.units(name, 2, half)
            channels = half
        last = len(vae.decoder_rates) + 2
        _activate_last(self._layers, read.plain_snake(f"decoder.model.{last}", channels))
        weight, bias = read.weights(f"decoder.model.{last + 1}", 1, channels, TAPS)
        run = math.gcd(SAMPLE_RUN, config.patch_size * math.prod(vae.decoder_rates))
        self._layers.append(read.conv(_in_runs(weight[0], run), bias.repeat(run)))
        self._dtype = dtype

        self._frames: list[int] = []  # that each layer is fed for one patch
        values = config.patch_values
        for layer in self._layers:
            self._frames.append(values // layer.weight.shape[-1])
            values = self._frames[-1] * len(layer.bias)

    @property
    def reach(self) -> int:
        """How many earlier patches a patch's audio depends on."""
        patches = Fraction(0)
        for layer, frames in zip(self._layers[::-1], self._frames[::-1], strict=True):
            patches = Fraction(math.ceil(patches * frames) + layer.reach, frames)
        return math.ceil(patches)

    def new_state(self, slots: int) -> list[Tensor]:
        return [
            _new_ring(layer, frames * layer.weight.shape[-1], slots)
            for layer, frames in zip(self._layers, self._frames, strict=True)
        ]

    def __call__(self, patches: Tensor, state: list[Tensor], slots: Tensor, ages: Tensor) -> Tensor:
        """The next patch of each stream, [batch, patch values] -> [batch, samples] in fp32.

        `ages` counts the patches that each stream has had; 0 starts one afresh in its slot.
        """
        x = patches.to(self._dtype)
        for layer, ring in zip(self._layers, state, strict=True):
            x = _run(layer, x, History(ring, slots, ages))
        return torch.tanh(x.flatten(1).float())
