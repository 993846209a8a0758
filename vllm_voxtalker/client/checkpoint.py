"""The checkpoint that a command runs."""

from pathlib import Path

from vllm_voxtalker.client.outcome import CommandError

DEFAULT_CHECKPOINT = "openbmb/VoxCPM2"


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
