"""Times each part of a step alone in a CUDA graph, beside the least time that it could take.

A floor is the larger of the part's arithmetic at the card's measured matrix rate, and its weights
at the card's measured bandwidth. The LMs are timed without their attention,
which has a row of its own.
"""

import argparse
import json
from collections.abc import Callable
from importlib import import_module

import torch

from benchmarks.random_checkpoint import random_tensors, release_config
from vllm_voxtalker.kernels.paged_attention import Pages, attend_paged
from vllm_voxtalker.kernels.tuning.timing import graph_ms
from vllm_voxtalker.model import flow
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import StackShape, VoxConfig
from vllm_voxtalker.model.networks import Networks
from vllm_voxtalker.model.sizes import cache_bytes_per_token, stack_weights
from vllm_voxtalker.model.transformer import Precision

LM_LAYERS, CACHED_TOKENS = 36, 112
CALLS = flow.dit_calls(10)


def build_networks(precision: Precision) -> Networks:
    config = VoxConfig.model_validate(release_config())
    tensors = [item for file in random_tensors().values() for item in file.items()]
    no_attention = [lambda qkv, *_: qkv[:, :2048].contiguous()] * LM_LAYERS
    checkpoint = Checkpoint(tensors, torch.device("cuda", 0))
    return Networks(checkpoint, config, no_attention, 8192, precision, torch.float16)


def workloads(networks: Networks, batch: int) -> dict[str, Callable[[], object]]:
    with torch.device("cuda"):
        ids, patches = torch.arange(batch), torch.randn(batch, 4, 64)
        lm_outputs = torch.randn(batch, 4096).bfloat16()
        audio, is_audio = lm_outputs[:, :2048].contiguous(), ids >= 0
        guidance, step = torch.full((batch,), 2.0), torch.zeros_like(ids)
    context, state = networks.dit.new_context(batch), networks.vae_decoder.new_state(batch)
    networks.dit.condition(context, lm_outputs, patches.bfloat16())

    with torch.device("cuda"):
        qkv, table = torch.randn(batch, 2560).bfloat16(), torch.randn(CACHED_TOKENS, 128)
        caches = torch.randn(LM_LAYERS, batch * CACHED_TOKENS // 16, 2, 16, 256).bfloat16()
        blocks = torch.arange(caches.shape[1]).view(batch, -1).int()
        places = (ids + 1) * CACHED_TOKENS - 1, torch.arange(batch + 1).int(), blocks
        positions = torch.full_like(ids, CACHED_TOKENS - 1)

    def attend() -> None:
        for cache in caches:
            attend_paged(qkv, positions, table, Pages(cache, *places))

    def solve() -> None:
        x, velocity = patches.clone(), torch.empty_like(patches)
        step.fill_(flow.first_step(10))
        for _ in range(CALLS):
            networks.dit.advance(context, x, guidance, step, velocity)

    return {
        "local encoder": lambda: networks.local_encoder(patches.bfloat16()),
        "LMs": lambda: networks.backbone(ids, ids, audio, is_audio),
        "LMs' attention": attend,
        "DiT": solve,
        "VAE decoder": lambda: networks.vae_decoder(patches.flatten(1), state, ids, ids * 0),
    }


def costs(config: VoxConfig, batch: int) -> dict[str, tuple[float, float]]:
    """Each part's multiplications for one request, and the weights that it reads in a step."""

    def stack(shape: StackShape, tokens: int, wanted: int) -> tuple[float, float]:
        rest = shape.hidden * (shape.heads * shape.head_size + 3 * shape.ffn)
        weights = stack_weights(shape)
        return tokens * weights - (tokens - wanted) * rest, weights

    vae, frames = config.audio_vae_config, config.patch_size
    vae_matmuls = vae_weights = 0
    for stage, stride in enumerate(vae.decoder_rates):
        channels = vae.decoder_dim >> stage
        up, units = stride * channels**2, 3 * (channels // 2) ** 2
        vae_matmuls += frames * (up + stride * units)
        vae_weights += up + units
        frames *= stride
    lms = stack_weights(config.scaffold) + stack_weights(config.residual)
    dit = stack(config.dit, 2 * 11, 2 * 4)
    return {
        "local encoder": stack(config.encoder, 5, 1),
        "LMs": (lms, lms),
        "LMs' attention": (0, batch * CACHED_TOKENS * cache_bytes_per_token(config, 1)),
        "DiT": (CALLS * dit[0], CALLS * dit[1]),
        "VAE decoder": (vae_matmuls, vae_weights),
    }


def card_rates() -> tuple[float, float]:
    """16-bit multiplications, and 16-bit values moved, in a millisecond."""
    a = torch.randn(8192, 8192, device="cuda").bfloat16()
    big = torch.empty(2**29, device="cuda", dtype=torch.bfloat16)
    return 8192**3 / graph_ms(lambda: a @ a.T, 40), 2 * len(big) / graph_ms(lambda: big + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32, 128])
    rounding = parser.add_mutually_exclusive_group()
    for name in ("--fp8", "--int8"):
        rounding.add_argument(name, action="store_true", help="floors stay those of 16 bits")
    parser.add_argument("--other-cards", action="store_true", help="take their path on Hopper")
    args = parser.parse_args()
    if args.other_cards:
        import_module("benchmarks.other_cards.worker")
    networks = build_networks(Precision(torch.bfloat16, args.fp8, args.int8))
    multiply, move = card_rates()
    rates = {"TFLOP/s": round(2 * multiply / 1e9), "TB/s": round(2 * move / 1e9, 2)}
    print(json.dumps({"card": torch.cuda.get_device_name(), **rates}))
    for batch in args.batches:
        row = {}
        for name, work in workloads(networks, batch).items():
            matmuls, weights = costs(networks.config, batch)[name]
            floor = max(batch * matmuls / multiply, weights / move)
            row[name] = {"ms": round(graph_ms(work, 15), 2), "floor": round(floor, 2)}
        print(json.dumps({"batch": batch, **row}), flush=True)


if __name__ == "__main__":
    main()
