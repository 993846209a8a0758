"""`voxtalker serve`: `vllm serve`, with this plugin's routes allowed."""

import argparse

from vllm_voxtalker.allocator import tune_allocator
from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT, check_model_folder
from vllm_voxtalker.client.outcome import Status
from vllm_voxtalker.engine.compat import require_supported_version
from vllm_voxtalker.engine.plugin_names import allow_plugin


def run(args: argparse.Namespace) -> int:
    if args.flags in (["-h"], ["--help"]):
        args.print_help()
        return Status.DONE
    if args.flags and not args.flags[0].startswith("-"):
        check_model_folder(args.flags[0])
    allow_plugin()
    tune_allocator()  # collections would take a fifth of the time to import vLLM
    require_supported_version()
    from vllm_voxtalker.engine.front.command import serve

    serve(args.flags, DEFAULT_CHECKPOINT)
    return Status.DONE
