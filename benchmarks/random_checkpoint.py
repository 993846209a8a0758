"""Writes a checkpoint with the release's shapes and seeded random weights.

It costs what the release costs to run, and speaks noise. Its stop head doesn't fire, so a
benchmark sets each request's length and all engines do the same work. An ASCII character is one
token. Only a text with a `!` stops by itself, after about a patch for each token, because a
socket's sentences can't be given a length.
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

from vllm_voxtalker.model.prompt import REFERENCE_START

FULL_SIZE = Path(__file__).with_name("full_size")
FIRST_FREE_ID = 128  # past the audio markers
PIECES = [
    *("<unk>", "<s>", "</s>", *(f"<unused{i}>" for i in range(3, FIRST_FREE_ID))),
    *(f"<0x{byte:02X}>" for byte in range(256)),
    *("▁", *string.ascii_letters, *string.digits, *string.punctuation),
]
STOP_MARK = PIECES.index("!")
STOP_CHANNELS = 4  # the first of each layer, which `teach_to_stop` takes for itself
CLIP_PATCHES = 63  # of the benchmarks' 10 s reference clips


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


def teach_to_stop(tensors: dict[str, torch.Tensor]) -> None:
    """Stop once a text with the mark has had more patches than tokens.

    Each position's input has 1 for text or -1 for audio in channel 0, and 1 for the mark in
    channel 1. One head of the first layer averages them into channels 2 and 3, which nothing else
    writes. The quantiser takes their signs to the stop head.
    """

    def route(name: str, row: int, gains: dict[int, float], bias: float = 0) -> None:
        tensors[f"{name}.weight"][row] = 0
        for column, gain in gains.items():
            tensors[f"{name}.weight"][row, column] = gain
        if f"{name}.bias" in tensors:
            tensors[f"{name}.bias"][row] = bias

    unit, embedding = 1 / 64, tensors["base_lm.embed_tokens.weight"]
    embedding[:, :STOP_CHANNELS] = 0
    embedding[:, 0] = embedding[STOP_MARK, 1] = unit
    embedding[REFERENCE_START, 0] = unit * (CLIP_PATCHES - 1)
    for channel, value in enumerate([-0.7 * unit, 0, 0, 0]):  # audio's inputs are 0.7 of text's
        route("enc_to_lm_proj", channel, {}, value)
    for name, tensor in tensors.items():
        if re.fullmatch(r"base_lm\..*\.(o|down)_proj\.weight", name):
            tensor[2:4] = 0
    attention = "base_lm.layers.0.self_attn"
    tensors[f"{attention}.q_proj.weight"][: release_config()["lm_config"]["kv_channels"]] = 0
    tensors["fsq_layer.out_proj.weight"][:, :2] = 0
    for channel, sign in enumerate([-1, 1]):
        route(f"{attention}.v_proj", channel, {channel: 1})
        route(f"{attention}.o_proj", 2 + channel, {channel: 1})
        route("fsq_layer.in_proj", channel, {2 + channel: sign * 1e8})
    route("fsq_layer.out_proj", 0, {0: unit, 1: unit}, -1.5 * unit)
    route("stop_proj", 0, {0: 1})
    route("stop_head", 1, {0: 1})


def write_checkpoint(folder: Path, layers: int | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = random_tensors(layers)
    teach_to_stop(files["model.safetensors"])
    save_file(files["model.safetensors"], folder / "model.safetensors")
    vae = {name: tensor.cpu() for name, tensor in files["audiovae.pth"].items()}
    torch.save({"state_dict": vae}, folder / "audiovae.pth")
    (folder / "config.json").write_text(json.dumps(release_config(layers)))
    write_tokenizer(folder)


def write_tokenizer(folder: Path) -> None:
    vocab = {piece: index for index, piece in enumerate(PIECES)}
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
