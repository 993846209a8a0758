"""Hands out a checkpoint's tensors, each once and by exact shape."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from vllm_voxtalker.kernels.linear import dense
from vllm_voxtalker.model.lora import Adapter, AdapterError

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
VAE_FILES = ("audiovae.safetensors", "audiovae.pth")


class CheckpointError(ValueError):
    """The checkpoint's tensors are not those that its config.json describes."""


@dataclass(frozen=True)
class Dense:
    """A plain linear layer, for the small projections between the transformers."""

    name: str
    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return dense(x, self.weight, self.bias)

    def after_gain(self, gain: Tensor, dtype: torch.dtype) -> "Dense":
        """With the gain of the norm before it folded in."""
        return Dense(self.name, (self.weight * gain).to(dtype), self.bias.to(dtype))


class Checkpoint:
    def __init__(
        self,
        tensors: Iterable[tuple[str, Tensor]],
        device: torch.device,
        merged: Adapter | None = None,
    ) -> None:
        """The adapter `merged` is added to the weights as they are handed out."""
        self._unused = dict(tensors)
        self._updates = {f"{layer}.weight": update for layer, update in (merged or {}).items()}
        if unknown := self._updates.keys() - self._unused.keys():
            layer = min(unknown).removesuffix(".weight")
            raise AdapterError(f"The LoRA targets {layer}, and the model has no such layer.")
        self.device = device

    def take(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        if name not in self._unused:
            raise CheckpointError(f"The checkpoint lacks the tensor {name}.")
        tensor = self._unused.pop(name)
        if tensor.shape != shape:
            raise CheckpointError(
                f"The tensor {name} has the shape {tuple(tensor.shape)}, "
                f"but config.json calls for {shape}."
            )
        tensor = tensor.to(self.device, copy=True)
        if update := self._updates.get(name):
            update.check_fits(name.removesuffix(".weight"), *shape)
            tensor = tensor.float().addmm_(update.up.to(self.device), update.down.to(self.device))
        return tensor.to(dtype)

    def dense(self, name: str, outputs: int, inputs: int, dtype: torch.dtype) -> Dense:
        weight = self.take(f"{name}.weight", outputs, inputs, dtype=dtype)
        return Dense(name, weight, self.take(f"{name}.bias", outputs, dtype=dtype))

    def skip(self, prefix: str) -> None:
        """Pass over tensors that only training needs."""
        self._unused = {name: t for name, t in self._unused.items() if not name.startswith(prefix)}

    def check_all_used(self) -> None:
        if self._unused:
            raise CheckpointError(
                f"The checkpoint has {len(self._unused)} tensors that config.json has no place "
                f"for, such as {', '.join(sorted(self._unused)[:3])}."
            )


def find_vae(model: str, revision: str | None = None, cache_dir: str | None = None) -> Path:
    """The VAE's file in a local folder or, downloaded if need be, in a Hub repository."""
    for name in VAE_FILES:
        if not Path(model).is_dir():
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(model, name, revision=revision, cache_dir=cache_dir))
        elif (path := Path(model, name)).is_file():
            return path
    raise CheckpointError(f"Could get neither {' nor '.join(VAE_FILES)} from {model}.")


def read_vae(path: Path) -> dict[str, Tensor]:
    """Read one of `VAE_FILES`, running no code from it."""
    if path.suffix == ".safetensors":
        return load_file(path)
    stored = torch.load(path, map_location="cpu", weights_only=True)
    return stored.get("state_dict", stored)
