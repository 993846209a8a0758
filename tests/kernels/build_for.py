"""Compiles every kernel that the full-size model uses for a given card, with no GPU at hand.

    python -m tests.kernels.build_for CAPABILITY

Prints each kernel's name, shared memory, and whether it loads 16-bit values one at a time.
Triton's interpreter must be off.
"""

import json
import sys
from itertools import product
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.support.release import meta_networks
from vllm_voxtalker.kernels.compiling import compiling_instead
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.transformer import Precision


def build(capability, batches=(1, 128)):
    built = {}
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    torch.cuda.get_device_capability = lambda device: divmod(capability, 10)
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=100)
    with compiling_instead():
        run_model(capability >= 89, batches)
    run = triton.JITFunction.run

    def look_up(self, *args, **kwargs):
        kernel = run(self, *args, **kwargs | {"warmup": True})
        built[kernel.hash] = kernel

    def refuse(*, repr, **_):
        raise AssertionError(f"{repr} was left to be compiled when it runs.")

    triton.JITFunction.run, triton.knobs.runtime.jit_cache_hook = look_up, refuse
    run_model(capability >= 89, batches)
    return list(built.values())


def run_model(has_fp8, batches):
    for fp8, adapters in product({False, has_fp8}, (0, 2)):
        bank = AdapterBank(adapters, 16, dtype=torch.bfloat16, device="meta")
        networks = meta_networks(Precision(torch.bfloat16, fp8), layers=2, bank=bank)
        with torch.device("meta"):
            for batch in batches:
                index, patches = torch.arange(batch), torch.empty(batch, 4, 64)
                bank.choose(index)
                audio = networks.local_encoder(patches.bfloat16())
                networks.backbone(index, index, audio, index > 0)
                context = networks.dit.new_context(batch)
                networks.dit.advance(context, patches, index.float(), index, patches)
                decoder = networks.vae_decoder
                decoder(patches.flatten(1), decoder.new_state(batch), index, index)
            networks.vae_encoder(torch.empty(2560 * 63))


if __name__ == "__main__":
    kernels = build(int(sys.argv[1]))
    print(
        json.dumps([(k.name, k.metadata.shared, "ld.global.b16" in k.asm["ptx"]) for k in kernels])
    )
