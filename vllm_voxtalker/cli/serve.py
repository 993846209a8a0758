"""`voxtalker serve`: `vllm serve`, with this plugin's routes allowed."""

import argparse
from pathlib import Path

from vllm_voxtalker.cli.options import DEFAULT_CHECKPOINT
from vllm_voxtalker.cli.outcome import CommandError, Status
from vllm_voxtalker.engine.compat import require_supported_version
from vllm_voxtalker.engine.plugin_names import allow_plugin


def run(args: argparse.Namespace) -> int:
    if args.flags in (["-h"], ["--help"]):
        args.print_help()
        return Status.DONE
    if args.flags and not args.flags[0].startswith("-"):
        check_model_folder(args.flags[0])
    allow_plugin()
    require_supported_version()
    from vllm_voxtalker.engine.front.command import serve

    serve(args.flags, DEFAULT_CHECKPOINT)
    return Status.DONE


def check_model_folder(model: str) -> None:
    """Names the right folder of OpenBMB's trainer, where vLLM would only miss a config.json."""
    folder = Path(model)
    if model.startswith((".", "/")) and not folder.is_dir():
        raise CommandError(f"There is no checkpoint folder {model}.")
    if (folder / "config.json").exists():
        return
    step = folder / "latest" if (folder / "latest").is_dir() else folder
    if (step / "lora_config.json").exists():
        raise CommandError(
            f"{model} is a LoRA, not a model. Run `voxtalker serve {DEFAULT_CHECKPOINT} "
            f"--enable-lora --lora-modules NAME={step}`, and ask for the model NAME."
        )
    if step != folder:
        raise CommandError(f"{model} is a trainer's output: give one step, such as {step}.")
