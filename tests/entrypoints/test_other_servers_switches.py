"""Clients turn their own server's normaliser on unasked. No engine is started."""

import pytest

from vllm_voxtalker.entrypoints.cartesia import schemas as cartesia
from vllm_voxtalker.entrypoints.openai import schemas as openai


@pytest.mark.parametrize("is_installed", [True, False])
def test_they_need_no_extra(monkeypatch, is_installed):
    for module in (cartesia, openai):
        monkeypatch.setattr(module, "has_normaliser", lambda: is_installed)
    kokoro = openai.SpeechOptions.model_validate({"normalization_options": {"normalize": True}})
    assert bool(kokoro.normalize) is is_installed
    fields = {"voice": "nova", "output_format": {"sample_rate": 8000}, "normalization": "auto"}
    assert cartesia.Manner.model_validate(fields)._normalizes is is_installed
