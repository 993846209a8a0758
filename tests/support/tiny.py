"""The tiny checkpoint, and the judge that reads its speech back as words."""

import shutil
from functools import cache
from pathlib import Path

from vllm_voxtalker.bench import templates

DATA = Path(__file__).resolve().parents[1] / "data"
TINY = str(DATA / "tiny-voxcpm2")
TEMPLATES = DATA / "tiny-words.npz"
RATE, PATCH, VOICES = templates.RATE, templates.PATCH, templates.VOICES
spectra = templates.spectra


@cache
def _matcher():
    return templates.Matcher(TEMPLATES)


def never_stopping(folder):
    """A copy of the checkpoint whose every take runs away."""
    import safetensors.torch

    shutil.copytree(TINY, folder, copy_function=shutil.copyfile)
    weights = safetensors.torch.load_file(f"{TINY}/model.safetensors")
    weights["stop_head.weight"].zero_()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder


def vocabulary():
    return _matcher().vocabulary()


def patches_of(text):
    return _matcher().patches_of(text)


def hear(samples, rate=RATE):
    return _matcher().hear(samples, rate)
