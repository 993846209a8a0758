"""Gives the makers' model an adapter, through their own loader."""

import json

import torch
from safetensors.torch import load_file, save_file
from voxcpm.model.voxcpm2 import LoRAConfig

from vllm_voxtalker.model.lora import CONFIG_FILE, WEIGHTS_FILE


def adapt(oracle, folder):
    model = oracle.model
    model.lora_config = LoRAConfig(**json.loads((folder / CONFIG_FILE).read_text())["lora_config"])
    weight = model.stop_proj.weight
    model._apply_lora()
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.data = parameter.data.to(weight)
    loaded, skipped = model.load_lora_weights(str(folder))
    assert loaded
    assert not skipped
    return oracle


def stack(folder, first, second):
    """One adapter that does what two do together. `second` may touch only layers of `first`."""
    configs = [json.loads((each / CONFIG_FILE).read_text()) for each in (first, second)]
    tensors, others = (load_file(each / WEIGHTS_FILE) for each in (first, second))
    for key in ("r", "alpha"):  # alpha / r is the same in both
        configs[0]["lora_config"][key] += configs[1]["lora_config"][key]
    for name, tensor in tensors.items():
        axis = 0 if name.endswith("A") else 1
        zeros = 0 * tensor.narrow(axis, 0, 1).repeat_interleave(
            configs[1]["lora_config"]["r"], axis
        )
        tensors[name] = torch.cat((tensor, others.get(name, zeros)), axis)
    folder.mkdir()
    save_file(tensors, folder / WEIGHTS_FILE)
    (folder / CONFIG_FILE).write_text(json.dumps(configs[0]))
    return folder
