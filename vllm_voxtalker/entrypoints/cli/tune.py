"""`voxtalker tune`: plans for the user's own card, kept where the engine looks for them."""

import argparse

import torch

from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.kernels import tables
from vllm_voxtalker.kernels.launch import architecture
from vllm_voxtalker.kernels.tuning.search import search
from vllm_voxtalker.workers.sizing import usable_cores


def run(args: argparse.Namespace) -> int:
    device = torch.device("cuda", 0)
    if not torch.cuda.is_available() or architecture(device) < 80:
        raise CommandError("Tuning needs an NVIDIA GPU of the Ampere generation or later.")
    if args.fp8 and architecture(device) < 89:
        raise CommandError("--fp8 needs a GPU of the Ada generation or later.")
    try:
        earlier = tables.table_for(device)
    except ValueError as error:
        raise CommandError(str(error)) from error
    path = tables.own_path(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        found = search(["bf16", "vae", *["fp8"] * args.fp8], usable_cores())
    except torch.OutOfMemoryError as error:
        raise CommandError("The GPU has too little free memory. Stop what else uses it.") from error
    tables.write_table(earlier | found, path)
    tell(f"Wrote {path}. An engine uses it from its next start.")
    return Status.DONE
