"""Prints each flow solver's error against a 50-step Euler solve, for 4 to 10 steps.

`voxcpm` says the sentences. Each of its patches is then solved again by this engine's DiT, in fp32,
from the same conditioning and noise. So errors don't add up from patch to patch.
"""

import argparse
from pathlib import Path
from typing import get_args

import torch
from safetensors.torch import load_file
from torch import Tensor

from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.weights.oracle import Oracle
from vllm_voxtalker.model import flow
from vllm_voxtalker.model.adapter_bank import NO_ADAPTERS
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.dit import Dit, DitContext
from vllm_voxtalker.model.limits import DEFAULT_GUIDANCE, MAX_FLOW_STEPS, SolverName
from vllm_voxtalker.model.transformer import Precision


def conditions(folder: Path, texts: list[str], device: str) -> tuple[Tensor, Tensor]:
    """For each patch of the texts, both LMs' outputs and the patch before it."""
    oracle, scaffold, residual, previous = Oracle(folder, device=device), [], [], []
    model = oracle.model
    model.lm_to_dit_proj.register_forward_pre_hook(lambda _, args: scaffold.append(args[0]))
    model.res_to_dit_proj.register_forward_pre_hook(lambda _, args: residual.append(args[0]))
    for seed, text in enumerate(texts):
        patches = torch.from_numpy(oracle.say(text, seed).latents)
        previous += [torch.zeros_like(patches[:1]), patches[:-1]]
    lm_outputs = torch.cat((torch.cat(scaffold), torch.cat(residual)), 1)
    return lm_outputs, torch.cat(previous).view(len(lm_outputs), model.patch_size, -1).to(device)


def solve(dit: Dit, context: DitContext, noise: Tensor, steps: int, solver: SolverName) -> Tensor:
    x, velocity = noise.clone(), torch.empty_like(noise)
    guidance = torch.full((len(x),), DEFAULT_GUIDANCE, device=x.device)
    step = torch.full((len(x),), flow.first_step(steps, solver), device=x.device)
    for _ in range(flow.dit_calls(steps)):
        dit.advance(context, x, guidance, step, velocity)
    return x


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a folder")
    parser.add_argument("--sentences", type=Path, default=sentences.BUILT_IN, help="one a line")
    args = parser.parse_args()
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    texts = [text for group in sentences.read(args.sentences).values() for text in group]
    lm_outputs, previous = conditions(args.checkpoint, texts, device)

    config = VoxConfig.model_validate_json((args.checkpoint / "config.json").read_bytes())
    tensors = load_file(args.checkpoint / "model.safetensors").items()
    checkpoint = Checkpoint(tensors, torch.device(device))
    dit = Dit(checkpoint, config, Precision(torch.float32), NO_ADAPTERS)
    context = dit.new_context(len(previous))
    dit.condition(context, lm_outputs, previous)
    noise = torch.randn(previous.shape, generator=torch.Generator().manual_seed(0)).to(device)

    wanted = solve(dit, context, noise, MAX_FLOW_STEPS, "euler")
    print(f"Relative error over {len(wanted)} patches, at 4 to 10 steps")
    for solver in get_args(SolverName):
        solves = (solve(dit, context, noise, steps, solver) for steps in range(4, 11))
        print(f"{solver:6}", *(f"{(x - wanted).norm() / wanted.norm():7.2%}" for x in solves))


if __name__ == "__main__":
    main()
