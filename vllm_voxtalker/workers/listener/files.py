"""Finds a Whisper checkpoint and says what it will take, or refuses for want of one. No torch."""

import json
from pathlib import Path
from typing import Any

from vllm_voxtalker.errors import InvalidRequestError

# The most audio, with its padding, that is heard in one batch.
BATCH_SECONDS = 120

_FRAMES_A_SECOND = 50
_RUNTIME_BYTES = 1500 << 20  # a CUDA context, libraries, graphs and a batch's logits

ADVISED_LISTENER = "openai/whisper-base"


def resolve(name: str) -> str:
    """A folder or a Hub id, as Transformers takes it."""
    return str(Path(name).expanduser()) if name.startswith("~") else name


def read_config(name: str) -> dict[str, Any]:
    """Raises `ValueError`, naming the setting, unless `name` is a Whisper that can time words."""
    config = _read(name, "config.json")
    if config.get("model_type") != "whisper":
        raise bad_listener(name, "is not a Whisper model in the format of Transformers")
    if not _read(name, "generation_config.json").get("alignment_heads"):
        raise bad_listener(name, "has no alignment_heads in its generation_config.json")
    return config


def gpu_bytes(config: dict[str, Any]) -> int:
    """An upper estimate for one listener process, in half precision."""
    width, decoders = config["d_model"], config["decoder_layers"]
    weights = (12 * config["encoder_layers"] + 16 * decoders + 4) * width**2
    weights += config["vocab_size"] * width
    # Each decoder layer's keys and values, and one layer's activations. A transcript is a quarter.
    batch = BATCH_SECONDS * _FRAMES_A_SECOND * width * (2 * decoders + 16)
    return _RUNTIME_BYTES + 2 * (weights + batch * 3 // 2)


def bad_listener(name: str, problem: str) -> ValueError:
    return ValueError(f"Bad --additional-config. voxtalker.listener: {name!r} {problem}.")


def _read(name: str, file: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download  # which a client lacks

    folder = Path(resolve(name))
    is_folder = folder.is_dir()
    try:
        path = folder / file if is_folder else Path(hf_hub_download(name, file))
        return dict(json.loads(path.read_bytes()))
    except Exception as error:  # the Hub's client has errors of many families
        where = "is a folder with no usable" if is_folder else "is no folder, and the Hub gave no"
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise bad_listener(name, f"{where} {file}: {cause}") from error


def no_listener(param: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{param} needs the `listener` setting, which is off. Start with --additional-config "
        f"""'{json.dumps({"voxtalker": {"listener": ADVISED_LISTENER}})}'.""",
        param,
    )
