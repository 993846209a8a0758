"""Compiles every kernel that the full-size model uses for a given card, with no GPU at hand.

    python -m tests.kernels.build_for CAPABILITY SMS

Prints what each kernel takes of the card. Triton's interpreter must be off.
"""

import json
import re
import subprocess
import sys
from itertools import product
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.support.release import meta_networks
from vllm_voxtalker.kernels import launch, nvrtc
from vllm_voxtalker.kernels.compiling import compiling_instead
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.transformer import Precision

BATCHES = 1, 2, 24, 160


def describe(name, code, threads, shared, is_scalar=False):
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(code)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    sizes = {"registers": registers * threads, "spilled": spilled, "shared": shared}
    return {"name": name, "is_scalar": is_scalar, **sizes}


def pretend(capability, sms):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    torch.cuda.get_device_capability = lambda device: divmod(capability, 10)
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=sms)
    real = launch.architecture  # which is 0 for the tensors without data that this uses
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm_voxtalker") and vars(module).get("architecture") is real:
            module.architecture = lambda device: capability


def build(capability):
    with compiling_instead():
        run_model(capability)
    in_triton, in_cuda, run = {}, {}, triton.JITFunction.run

    def look_up(self, *args, **kwargs):
        kernel = run(self, *args, **kwargs | {"warmup": True})
        in_triton[kernel.hash] = kernel

    def refuse(*, repr, **_):
        raise AssertionError(f"{repr} was left to be compiled when it runs.")

    triton.JITFunction.run, triton.knobs.runtime.jit_cache_hook = look_up, refuse
    nvrtc.launch = lambda source, device, size, *_: in_cuda.update({source: size})
    run_model(capability)
    for kernel in in_triton.values():
        sizes = 32 * kernel.metadata.num_warps, kernel.metadata.shared
        is_scalar = "ld.global.b16" in kernel.asm["ptx"]
        yield describe(kernel.name, kernel.asm["cubin"], *sizes, is_scalar)
    target = nvrtc.BuildTarget(capability, launch.overlap(torch.device("meta"))["OVERLAP"])
    for source, size in in_cuda.items():
        name = " ".join(re.findall(r"#define (\w+ \w+)", source))
        yield describe(name, nvrtc.build(source, target), *size[1:3])


def run_model(capability):
    kinds = [{}, {"int8": True}, {"fp8": True}][: 2 + (capability >= 89)]
    for kind in kinds:
        bank = AdapterBank(2, 16, dtype=torch.bfloat16, device="meta")
        networks = meta_networks(Precision(torch.bfloat16, **kind), layers=2, bank=bank)
        with torch.device("meta"):
            for batch, adapts in [*product(BATCHES, [False]), (1, True)]:
                index, patches = torch.arange(batch), torch.empty(batch, 4, 64)
                bank.choose(index if adapts else None)
                audio = networks.local_encoder(patches.bfloat16())
                lm_outputs = networks.backbone(index, index, audio, index > 0)
                context = networks.dit.new_context(batch)
                networks.dit.condition(context, lm_outputs, patches.bfloat16())
                networks.dit.advance(context, patches, index.float(), index, patches)
                decoder = networks.vae_decoder
                decoder(patches.flatten(1), decoder.new_state(batch), index, index)
            networks.vae_encoder(torch.empty(2560 * 63))


if __name__ == "__main__":
    capability, sms = map(int, sys.argv[1:])
    pretend(capability, sms)
    print(json.dumps(list(build(capability))))
