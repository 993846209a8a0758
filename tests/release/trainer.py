"""Folders like those that OpenBMB's trainer leaves, with tensors from its own model class."""

import json
import shutil

import torch
from safetensors.torch import save_file
from voxcpm.model.voxcpm2 import LoRAConfig, VoxCPM2Model

# As in conf/voxcpm_v2/voxcpm_finetune_lora.yaml.
DEFAULT_LORA = {"enable_lm": True, "enable_dit": True, "enable_proj": False, "r": 32, "alpha": 32}
# Of the base model's files, a full fine-tune gets these, and so not the tokenizer's code.
COPIED = "config.json", "audiovae.*", "tokenizer*.json", "special_tokens_map.json"


def train(base, output, lora=None):
    """One step in a random direction, in float32. Gives the folder `latest`."""
    torch.manual_seed(0)
    config = lora and LoRAConfig(**lora)
    model = VoxCPM2Model.from_local(str(base), training=True, device="cpu", lora_config=config)
    del model.audio_vae
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-2 if lora else 2e-3)
    for each in trained:
        each.grad = torch.randn_like(each)
    optimizer.step()

    (step := output / "step_0000001").mkdir(parents=True)
    tensors = model.state_dict()
    if lora:
        halves = {name: tensor for name, tensor in tensors.items() if "lora_" in name}
        save_file(halves, step / "lora_weights.safetensors")
        described = {"base_model": str(base), "lora_config": config.model_dump()}
        (step / "lora_config.json").write_text(json.dumps(described, indent=2))
    else:
        save_file(tensors, step / "model.safetensors")
        for file in (file for pattern in COPIED for file in base.glob(pattern)):
            shutil.copy(file, step)
    torch.save(optimizer.state_dict(), step / "optimizer.pth")
    torch.save({"last_epoch": 1}, step / "scheduler.pth")
    (step / "training_state.json").write_text('{"step": 1}')
    (output / "train.log").touch()
    return shutil.copytree(step, output / "latest")
