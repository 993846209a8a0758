"""Writes a LoRA adapter for a checkpoint, in OpenBMB's format, with seeded random weights."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from benchmarks.random_checkpoint import STOP_CHANNELS
from vllm_voxtalker.model.lora import CONFIG_FILE, IN_EVERY_LAYER, PROJECTIONS, WEIGHTS_FILE

ADAPTED = ("base_lm.", "residual_lm.", "feat_decoder.estimator.", *PROJECTIONS)
STRENGTH = 0.05  # an update's size, beside the weight that it is added to


def write_adapter(
    folder: Path,
    checkpoint: str | Path,
    seed: int,
    rank: int = 8,
    targets: Sequence[str] = IN_EVERY_LAYER,
) -> Path:
    """It touches the four projections, and `targets` in both LMs and the DiT."""
    generator, alpha, tensors = torch.Generator().manual_seed(seed), 2 * rank, {}
    with safe_open(Path(checkpoint, "model.safetensors"), "pt") as stored:
        for name in sorted(stored.keys()):
            layer = name.removesuffix(".weight")
            if layer.startswith(ADAPTED) and layer.rpartition(".")[2] in (*targets, *PROJECTIONS):
                outputs, inputs = stored.get_slice(name).get_shape()
                size = STRENGTH * stored.get_slice(name)[:1].float().std() * math.sqrt(rank) / alpha
                tensors[f"{layer}.lora_A"] = torch.randn(rank, inputs, generator=generator)
                tensors[f"{layer}.lora_B"] = size * torch.randn(outputs, rank, generator=generator)
                tensors[f"{layer}.lora_B"][:STOP_CHANNELS] = 0
    config = {
        **dict.fromkeys(("enable_lm", "enable_dit", "enable_proj"), True),
        "r": rank,
        "alpha": alpha,
        "target_modules_lm": [name for name in targets if name in IN_EVERY_LAYER],
        "target_modules_dit": list(targets),
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / WEIGHTS_FILE)
    (folder / CONFIG_FILE).write_text(json.dumps({"base_model": "VoxCPM2", "lora_config": config}))
    return folder
