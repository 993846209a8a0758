"""Widens the test checkpoint to the release's shapes, so that the full-size kernels say words.

Every channel, head and unit is a copy of one of the tiny model's, and whatever reads the copies
weighs them by powers of two that add up to 1. In the layers that the tiny model lacks they add up
to 0. So all weights are dense, every kernel's result counts, and the words, voices and lengths are
the test checkpoint's. It costs what the release costs, stops by itself, and says nothing of the
release's quality.

It is made for 8 or 10 flow steps. The config differs from the release's only in its RoPE factors
and the norms' epsilon. --stream-scale multiplies every residual stream, as trained outliers do.
"""

import argparse
import json
import math
import re
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.random_checkpoint import release_config, release_tensors

TINY = Path(__file__).parents[1] / "tests/data/tiny-voxcpm2"
LAYER = re.compile(r"(.*\.layers)\.(\d+)\.(.*)")
TRANSPOSED = re.compile(r"decoder\.model\.[2-7]\.block\.1\.weight_v")
WRITES_A_STREAM = re.compile(
    r"(embed_tokens|special_token|o_proj|down_proj|(feat_encoder|estimator)\.(in|cond)_proj"
    r"|time_mlp\.linear_2|_to_\w+_proj|fusion_concat_proj)"
)
FLOW_STEPS, HEAD, SMALL_HEAD = (8, 10), 128, 64


def copies(big: int, small: int) -> Tensor:
    return torch.arange(big) % small


def head_copies(big: int, small: int) -> Tensor:
    """Heads stay with their KV head, and RoPE's pairs stay pairs."""
    head, channel = torch.arange(big) // HEAD, torch.arange(big) % HEAD
    per_kv = small // SMALL_HEAD // 2
    source = head // (big // HEAD // 2) * per_kv + head % per_kv
    return source * SMALL_HEAD + channel // 2


def shares(source: Tensor, total: int) -> Tensor:
    """A weight for each copy; those of one source add up to `total`, which is 0 or 1."""
    result = torch.empty(len(source))
    for small in source.unique():
        places = (source == small).nonzero()[:, 0]
        head = [float(total)] if len(places) % 2 else [total / 2] * 2 * total
        size = 2.0 ** -math.ceil(math.log2(len(places)) / 2)
        weights = torch.tensor(head + [size, -size] * ((len(places) - len(head)) // 2))
        result[places] = weights[torch.randperm(len(places))]
    return result


def widen(name: str, small: Tensor, shape: list[int], total: int = 1) -> Tensor:
    reads = None
    if name.endswith(("weight", "weight_v")) and small.dim() > 1 and "embed" not in name:
        reads = 0 if TRANSPOSED.fullmatch(name) else 1
    for axis, size in enumerate(shape):
        if size == small.shape[axis]:
            continue
        if re.search(r"[qkv]_proj" if axis == 0 else "o_proj", name):
            source = head_copies(size, small.shape[axis])
        elif axis == 1 and name == "fusion_concat_proj.weight":
            half = copies(size // 2, small.shape[1] // 2)
            source = torch.cat([half, half + small.shape[1] // 2])
        else:
            source = copies(size, small.shape[axis])
        small = small.index_select(axis, source)
        if axis == reads:
            small = small * shares(source, total).view(-1, *[1] * (small.dim() - axis - 1))
    return small / math.sqrt(2) if "q_proj" in name else small


def sinusoids(times: Tensor, size: int) -> Tensor:
    rates = torch.exp(
        torch.arange(size // 2, dtype=times.dtype) * -(math.log(1e4) / (size // 2 - 1))
    )
    angles = 1000 * times[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1).double()


def solver_times(steps: int, dtype: torch.dtype) -> Tensor:
    """With the solver's own rounding."""
    span = torch.linspace(1, 0, steps + 1, dtype=dtype)
    span = span + (torch.cos(torch.pi / 2 * span) - 1 + span)
    times = [span[0]]
    for target in span[1:-1]:
        times.append(times[-1] - (times[-1] - target))
    return torch.stack([*times, torch.zeros((), dtype=dtype)])


def refit_time(small: Tensor, shape: list[int]) -> Tensor:
    """Wider sinusoids have other frequencies, so their reader is fitted at the solver's times."""
    exact, rounded = (
        torch.cat([solver_times(steps, dtype) for steps in FLOW_STEPS])
        for dtype in (torch.float32, torch.bfloat16)
    )
    wide = torch.cat([sinusoids(exact, shape[1]), sinusoids(rounded, shape[1])])
    wanted = (sinusoids(exact, small.shape[1]) @ small.double().T).repeat(2, 1)
    fit = wide.T @ torch.linalg.solve(wide @ wide.T + 1e-3 * torch.eye(len(wide)), wanted)
    return fit.T.float()[copies(shape[0], len(small))]


def transformer_tensors(shapes: dict[str, list[int]], scale: float) -> dict[str, Tensor]:
    tiny = {name: tensor.float() for name, tensor in load_file(TINY / "model.safetensors").items()}

    def depth(names: dict, stack: str) -> int:
        return 1 + max(int(m[2]) for name in names if (m := LAYER.match(name)) and m[1] == stack)

    tensors = {}
    for name, shape in shapes.items():
        source, total = name, 1
        if layer := LAYER.match(name):
            stack, index = layer[1], int(layer[2])
            few, many = depth(tiny, stack), depth(shapes, stack)
            real = [round(i * (many - 1) / (few - 1)) for i in range(few)]
            source = f"{stack}.{real.index(index) if index in real else index % few}.{layer[3]}"
            total = int(index in real or not re.search("o_proj|down_proj", name))
        if name.endswith("time_mlp.linear_1.weight"):
            tensor = refit_time(tiny[source], shape)
        else:
            tensor = widen(name, tiny[source], shape, total)
        if WRITES_A_STREAM.search(name):
            tensor = tensor * scale
        if name == "fusion_concat_proj.weight":  # its second half reads the LM's input
            tensor[:, shape[1] // 2 :] /= scale
        tensors[name] = tensor.bfloat16().contiguous()
    return tensors


def vae_tensors(shapes: dict[str, list[int]]) -> dict[str, Tensor]:
    tiny = torch.load(TINY / "audiovae.pth", weights_only=True)["state_dict"]
    tensors = {}
    for name, shape in shapes.items():
        if name.endswith("weight_v"):
            gain, direction = tiny[name[:-1] + "g"], tiny[name]
            weight = widen(name, gain * direction / direction.norm(dim=(1, 2), keepdim=True), shape)
            tensors[name], tensors[name[:-1] + "g"] = weight, weight.norm(dim=(1, 2), keepdim=True)
        elif not name.endswith("weight_g"):
            tensors[name] = widen(name, tiny[name], shape)
    return tensors


def config_for(scale: float) -> dict:
    config = release_config()
    lm, small = config["lm_config"], json.loads((TINY / "config.json").read_text())["lm_config"]
    factors = small["rope_scaling"]["short_factor"]
    paired = [factors[i // 2] / lm["rope_theta"] ** (i % 2 * 2 / HEAD) for i in range(HEAD // 2)]
    lm["rope_scaling"] |= {"short_factor": paired, "long_factor": paired}
    lm["rms_norm_eps"] *= scale**2
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--stream-scale", type=float, default=1, help="a power of two")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    shapes: dict[str, dict[str, list[int]]] = {"model.safetensors": {}, "audiovae.pth": {}}
    for file, name, shape in release_tensors():
        shapes[file][name] = shape
    weights = transformer_tensors(shapes["model.safetensors"], args.stream_scale)
    save_file(weights, args.out / "model.safetensors")
    torch.save({"state_dict": vae_tensors(shapes["audiovae.pth"])}, args.out / "audiovae.pth")
    (args.out / "config.json").write_text(json.dumps(config_for(args.stream_scale), indent=2))
    for path in [*TINY.glob("tokenizer*"), TINY / "special_tokens_map.json"]:
        shutil.copyfile(path, args.out / path.name)


if __name__ == "__main__":
    main()
