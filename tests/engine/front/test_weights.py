"""A fingerprint follows what files hold and what is set, and not where or when."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from vllm.model_executor.model_loader.weight_utils import maybe_download_from_modelscope

from benchmarks.random_adapter import write_adapter
from tests.release.hub import modelscope
from tests.support.tiny import TINY
from vllm_voxtalker.engine.front.weights import Weights
from vllm_voxtalker.serving.fingerprints import Fingerprints
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.text.pronunciation.lexicon_files import load_lexicon


def fingerprint(model=TINY, dtype="bfloat16", quantization=None, **given):
    where = {"model": str(model), "tokenizer": str(model), "revision": None}
    numbers = {"dtype": dtype, "quantization": quantization}
    config = SimpleNamespace(
        model_config=SimpleNamespace(**where, **numbers, tokenizer_revision=None),
        load_config=SimpleNamespace(download_dir=None),
        additional_config={"voxtalker": given},
    )
    settings = Settings(**given)
    engine = SimpleNamespace(weights=Weights(config), settings=settings, positions=8192)
    return Fingerprints(engine, load_lexicon(settings.lexicon)).of(None, LoadedVoice())


def test_it_keeps_its_value_in_every_release():
    """Books hold it. Another value has all their passages said again."""
    assert fingerprint() == "1f79b96acf8276f247fd57792a699406"


def test_a_replica_elsewhere_has_the_same(tmp_path, monkeypatch):
    shutil.copytree(TINY, tmp_path / "copy")
    (tmp_path / "words.txt").write_text("b = two\na = one\n")
    there = fingerprint(tmp_path / "copy", lexicon=tmp_path / "words.txt", max_voices=1)
    assert there == fingerprint(lexicon={"a": "one", "b": "two"})

    repository = tmp_path / "hub" / "models--acme--tiny"
    shutil.copytree(TINY, repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    assert fingerprint("acme/tiny") == fingerprint()


def test_a_checkpoint_from_modelscope_has_the_same(tmp_path, monkeypatch):
    files = {file.name: file.read_bytes() for file in Path(TINY).iterdir()}
    with modelscope("acme/tiny", files) as url:
        env = {"VLLM_USE_MODELSCOPE": "1", "MODELSCOPE_ENDPOINT": url, "https_proxy": url}
        env |= {"MODELSCOPE_CACHE": str(tmp_path), "MODELSCOPE_HOME": str(tmp_path)}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        maybe_download_from_modelscope("acme/tiny")
        assert fingerprint("acme/tiny") == fingerprint()


@pytest.mark.parametrize(
    "name", ["model.safetensors", "audiovae.pth", "config.json", "tokenizer.json"]
)
def test_one_bit_of_the_checkpoint_changes_it(tmp_path, name):
    path = shutil.copytree(TINY, tmp_path / "copy") / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert fingerprint(path.parent) != fingerprint()


def test_all_that_is_heard_changes_it(tmp_path):
    changes = [
        *({}, {"dtype": "float32"}, {"quantization": "fp8"}, {"float32_vae": True}),
        *({"piece_words": 8}, {"cfg_cutoff_ratio": 0.5}),
        *({"solver": "ab2"}, {"inference_timesteps": 8}),
        *({"lexicon": {"a": spelling}} for spelling in ("one", "two")),
        *({"merge_lora": str(write_adapter(tmp_path / str(n), TINY, n))} for n in (1, 2)),
    ]
    assert len({fingerprint(**change) for change in changes}) == len(changes)
