"""The tiny checkpoint, and the judge that reads its speech back as words."""

from functools import cache
from pathlib import Path

from vllm_voxtalker.checks import templates

DATA = Path(__file__).resolve().parents[1] / "data"
TINY = str(DATA / "tiny-voxcpm2")
TEMPLATES = DATA / "tiny-words.npz"
RATE, PATCH, VOICES = templates.RATE, templates.PATCH, templates.VOICES
spectra = templates.spectra


@cache
def _matcher():
    return templates.Matcher(TEMPLATES)


def vocabulary():
    return _matcher().vocabulary()


def patches_of(text):
    return _matcher().patches_of(text)


def hear(samples, rate=RATE):
    return _matcher().hear(samples, rate)
