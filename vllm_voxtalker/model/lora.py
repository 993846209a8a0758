"""Reads a LoRA adapter in the format of OpenBMB's trainer."""

import json
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

CONFIG_FILE, WEIGHTS_FILE = "lora_config.json", "lora_weights.safetensors"
TRAINERS_RANK = 32  # in its configuration for VoxCPM2
# Opens the error of a worker that was given a bad adapter. The front end gets only the text.
REFUSAL = "The LoRA can't be loaded"

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
IN_EVERY_LAYER = (*ATTENTION, "gate_proj", "up_proj", "down_proj")
PROJECTIONS = ("enc_to_lm_proj", "lm_to_dit_proj", "res_to_dit_proj", "fusion_concat_proj")
_ONLY_IN_THE_DIT = ("in_proj", "cond_proj", "out_proj", "linear_1", "linear_2")


class AdapterError(ValueError):
    """A LoRA adapter can't be read, or doesn't fit the model."""


class Update(NamedTuple):
    """Adds `up @ down` to a linear layer's weight. In fp32, with alpha / r already in `up`."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]

    def check_fits(self, layer: str, *shape: int) -> None:
        if (ours := (len(self.up), self.down.shape[1])) != shape:
            raise AdapterError(
                f"The LoRA for {layer} has the shape {ours}, but that layer's is {shape}."
            )


Adapter = dict[str, Update]  # by the layer's name in the checkpoint


class _Config(BaseModel):
    enable_lm: bool = False
    enable_dit: bool = False
    enable_proj: bool = False
    r: int = Field(8, ge=1)
    alpha: float = Field(16, allow_inf_nan=False)
    target_modules_lm: tuple[str, ...] = ATTENTION
    target_modules_dit: tuple[str, ...] = ATTENTION
    target_proj_modules: tuple[str, ...] = PROJECTIONS

    def check_targets(self) -> None:
        for key, known in (
            ("target_modules_lm", IN_EVERY_LAYER),
            ("target_modules_dit", (*IN_EVERY_LAYER, *_ONLY_IN_THE_DIT)),
            ("target_proj_modules", (*PROJECTIONS, "stop_proj", "stop_head")),
        ):
            if unknown := [name for name in getattr(self, key) if name not in known]:
                raise AdapterError(
                    f"{key} in {CONFIG_FILE} has the unknown target {unknown[0]!r}. "
                    f"It takes {', '.join(known)}."
                )

    def targets(self, layer: str) -> bool:
        last = layer.rpartition(".")[2]
        if layer.startswith(("base_lm.", "residual_lm.")):
            return self.enable_lm and last in self.target_modules_lm
        if layer.startswith("feat_decoder.estimator."):
            return self.enable_dit and last in self.target_modules_dit
        return self.enable_proj and layer in self.target_proj_modules


def read_adapter(folder: Path) -> Adapter:
    """Where the reference loader would skip a tensor, this refuses the adapter."""
    if not (folder / CONFIG_FILE).exists():
        if (folder / "latest").is_dir():
            raise AdapterError(f"{folder} is a trainer's output: give its folder `latest`.")
        if (folder / "model.safetensors").exists():
            raise AdapterError(f"{folder} is a whole model, not a LoRA: serve it as the model.")
    config = _read_config(folder / CONFIG_FILE)
    try:
        stored = load_file(folder / WEIGHTS_FILE)
    except (OSError, SafetensorError) as error:
        raise AdapterError(f"Could not read {folder / WEIGHTS_FILE}: {error}") from error
    # Training under torch.compile leaves its wrapper in the names.
    tensors = {name.replace("_orig_mod.", ""): tensor.float() for name, tensor in stored.items()}
    if not tensors:
        raise AdapterError(f"{folder / WEIGHTS_FILE} holds no tensors.")
    adapter = {}
    for name in tensors:
        layer, _, half = name.rpartition(".")
        if half not in ("lora_A", "lora_B") or not config.targets(layer):
            raise AdapterError(f"The LoRA's tensor {name} is for no target in its {CONFIG_FILE}.")
        if layer not in adapter:
            adapter[layer] = _read_update(tensors, layer, config)
    return adapter


def _read_config(path: Path) -> _Config:
    try:
        stored = json.loads(path.read_bytes())
        # OpenBMB's trainer puts it beside the base model's name.
        nested = isinstance(stored, dict) and "lora_config" in stored
        config = _Config.model_validate(stored["lora_config"] if nested else stored)
    except (OSError, ValueError) as error:
        raise AdapterError(f"Could not read {path}: {error}") from error
    config.check_targets()
    return config


def _read_update(tensors: dict[str, Tensor], layer: str, config: _Config) -> Update:
    halves = []
    for name, rank_axis in ((f"{layer}.lora_A", 0), (f"{layer}.lora_B", 1)):
        if (tensor := tensors.get(name)) is None:
            raise AdapterError(f"The LoRA lacks the tensor {name}.")
        if tensor.ndim != 2 or tensor.shape[rank_axis] != config.r:
            raise AdapterError(
                f"The LoRA's tensor {name} has the shape {tuple(tensor.shape)}, "
                f"but its {CONFIG_FILE} gives the rank {config.r}."
            )
        if not tensor.isfinite().all():
            raise AdapterError(f"The LoRA's tensor {name} is not finite.")
        halves.append(tensor)
    return Update(halves[0], halves[1] * (config.alpha / config.r))
