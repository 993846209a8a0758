"""The checkpoint that a command runs."""

import hashlib
import json
import re
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from vllm_voxtalker.client.outcome import CommandError

DEFAULT_CHECKPOINT = "openbmb/VoxCPM2"
# Flags that lead vLLM to files which only it can find.
_NAMES_FILES = re.compile(r"--conf|lexicon|lora|tokenizer|revision|download|voices.folder")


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


def own_engine_stamp(args: Namespace) -> str:
    """It changes whenever the fingerprints of a command's own engine could, and needs no vLLM."""
    if any(map(_NAMES_FILES.search, args.vllm_flags)):
        return uuid4().hex
    folder = Path(checkpoint := args.model or DEFAULT_CHECKPOINT)
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache  # which a client lacks

        with suppress(ValueError):  # it is no repository's name
            if isinstance(config := try_to_load_from_cache(checkpoint, "config.json"), str):
                folder = Path(config).parent
    files = {str(file.resolve()): file.stat() for file in folder.glob("*") if file.is_file()}
    changes = {name: (status.st_size, status.st_ctime_ns) for name, status in files.items()}
    weights = changes or checkpoint  # one that is yet to be downloaded has only its name
    inputs = json.dumps([weights, args.vllm_flags, str(args.voices_folder)], sort_keys=True)
    return hashlib.sha256(inputs.encode()).hexdigest()[:32]
