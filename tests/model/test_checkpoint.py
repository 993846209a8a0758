import shutil

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import save_file

from benchmarks.random_checkpoint import release_config
from tests.support.release import meta_networks, meta_tensors
from tests.support.tiny import TINY
from vllm_voxtalker.model.checkpoint import Checkpoint, CheckpointError, find_vae, read_vae
from vllm_voxtalker.model.config import VoxConfig


def test_every_tensor_of_the_release_is_loaded_but_the_encoders_variance(monkeypatch):
    taken, take = set(), Checkpoint.take
    monkeypatch.setattr(
        Checkpoint, "take", lambda self, name, *a, **k: taken.add(name) or take(self, name, *a, **k)
    )
    meta_networks()
    skipped = {f"encoder.fc_logvar.{part}" for part in ("bias", "weight_g", "weight_v")}
    assert set(meta_tensors()) - taken == skipped


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("stop_proj.bias", None, "lacks the tensor stop_proj.bias"),
        ("decoder.model.9.weight_g", None, "lacks the tensor decoder.model.9.weight_g"),
        ("stop_proj.bias", (7,), r"stop_proj.bias has the shape \(7,\).*calls for \(2048,\)"),
        ("lm_head.weight", (1,), "no place for, such as lm_head.weight"),
    ],
)
def test_a_mismatch_names_the_tensor(name, shape, message):
    tensors = meta_tensors(1)
    if shape is None:
        del tensors[name]
    else:
        tensors[name] = torch.empty(shape, device="meta")
    with pytest.raises(CheckpointError, match=message):
        meta_networks(layers=1, tensors=tensors)


def test_the_vae_loads_from_either_file(tmp_path):
    with pytest.raises(CheckpointError, match=r"audiovae\.safetensors nor audiovae\.pth"):
        find_vae(str(tmp_path))
    shutil.copy(f"{TINY}/audiovae.pth", tmp_path)
    pickled = read_vae(find_vae(str(tmp_path)))
    save_file(pickled, tmp_path / "audiovae.safetensors")
    assert find_vae(str(tmp_path)).suffix == ".safetensors"
    torch.testing.assert_close(read_vae(find_vae(str(tmp_path))), dict(pickled))


def test_an_unimplemented_variant_is_refused_by_name():
    config = release_config()
    config["audio_vae_config"]["use_noise_block"] = True
    with pytest.raises(ValidationError, match="use_noise_block"):
        VoxConfig.model_validate(config)
