"""Writes a checkpoint with the release's shapes and seeded random weights.

It costs what the release costs to run, and speaks noise. Its stop head never fires, so a benchmark
sets each request's length and all engines do the same work. An ASCII character is one token.
"""

import argparse
import csv
import json
import math
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers

FULL_SIZE = Path(__file__).with_name("full_size")
FIRST_FREE_ID = 128  # past the audio markers


def release_config(layers: int | None = None) -> dict[str, Any]:
    """With `layers`, every transformer keeps its width but has only so many."""
    config = json.loads((FULL_SIZE / "config.json").read_text())
    if layers is not None:
        config["lm_config"]["num_hidden_layers"] = config["residual_lm_num_layers"] = layers
        config["encoder_config"]["num_layers"] = config["dit_config"]["num_layers"] = layers
    return config


def release_tensors(layers: int | None = None) -> Iterator[tuple[str, str, list[int]]]:
    """The file, name and shape of each tensor."""
    with (FULL_SIZE / "tensors.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            layer = re.search(r"\.layers\.(\d+)\.", row["tensor"])
            if layers is None or layer is None or int(layer[1]) < layers:
                yield row["file"], row["tensor"], [int(n) for n in row["shape"].split("x")]


def draw(name: str, shape: list[int], generator: torch.Generator) -> torch.Tensor:
    """Values that keep activations near unit size through every layer."""
    if name.endswith("sr_bin_boundaries"):
        return torch.tensor([20_000, 30_000, 40_000], dtype=torch.int32)
    if name == "stop_head.weight":
        return torch.zeros(shape)
    noise = torch.randn(shape, generator=generator, device=generator.device)
    if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
        return 1 + 0.1 * noise
    if name.endswith("weight_g"):
        return 0.5 + 0.05 * noise
    if name.endswith(("bias", "bias_embed.weight")):
        return 0.02 * noise
    if name.endswith(("embed_tokens.weight", "special_token")):
        return noise
    return 0.7 * noise / math.sqrt(math.prod(shape[1:]))


def random_tensors(layers: int | None = None) -> dict[str, dict[str, torch.Tensor]]:
    """By file. They are drawn on the GPU if there is one, and stay there."""
    generator = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(0)
    files: dict[str, dict[str, torch.Tensor]] = {"model.safetensors": {}, "audiovae.pth": {}}
    for file, name, shape in release_tensors(layers):
        tensor = draw(name, shape, generator)
        files[file][name] = tensor.bfloat16() if file == "model.safetensors" else tensor
    return files


def write_checkpoint(folder: Path, layers: int | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = random_tensors(layers)
    save_file(files["model.safetensors"], folder / "model.safetensors")
    vae = {name: tensor.cpu() for name, tensor in files["audiovae.pth"].items()}
    torch.save({"state_dict": vae}, folder / "audiovae.pth")
    (folder / "config.json").write_text(json.dumps(release_config(layers)))

    pieces = ["<unk>", "<s>", "</s>", *(f"<unused{i}>" for i in range(3, FIRST_FREE_ID))]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += ["▁", *string.ascii_letters, *string.digits, *string.punctuation]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token="<unk>", byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_checkpoint(parser.parse_args().folder)
