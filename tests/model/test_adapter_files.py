"""What is wrong with an adapter is named, whether it is merged or goes in the bank."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tests.support.release import meta_networks
from vllm_voxtalker.model.adapter_bank import AdapterBank, Fusion
from vllm_voxtalker.model.lora import (
    ATTENTION,
    CONFIG_FILE,
    WEIGHTS_FILE,
    AdapterError,
    Update,
    read_adapter,
)

Q = "base_lm.layers.0.self_attn.q_proj"


def halves(layer=Q, outputs=2048, inputs=2048, rank=8):
    return {
        f"{layer}.lora_A": torch.ones(rank, inputs),
        f"{layer}.lora_B": torch.ones(outputs, rank),
    }


@pytest.fixture
def read(tmp_path):
    def read(tensors, **config):
        save_file(tensors, tmp_path / WEIGHTS_FILE)
        (tmp_path / CONFIG_FILE).write_text(json.dumps({"enable_lm": True} | config))
        return read_adapter(tmp_path)

    return read


def merge(adapter):
    meta_networks(layers=1, merged=adapter)


def lay_out(adapter):
    """As far as the checks, which come before any tensor is touched."""
    bank = AdapterBank(1, 16, ATTENTION, device="meta")
    meta_networks(layers=1, bank=bank)
    bank.lay_out(adapter)


def test_alpha_over_r_scales_the_update_and_compiled_names_are_understood(read):
    adapter = read(halves(Q.replace("base_lm", "base_lm._orig_mod")), alpha=4)
    assert list(adapter) == [Q]
    assert (adapter[Q].up @ adapter[Q].down).unique().tolist() == [4]


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        ({}, {}, "holds no tensors"),
        (halves(), {"r": 4}, "gives the rank 4"),
        (halves(), {"r": 0}, "lora_config.json"),
        (halves(), {"enable_lm": False}, "is for no target"),
        (halves(), {"target_modules_lm": ["query"]}, "unknown target 'query'"),
        (halves("feat_encoder.encoder.layers.0.self_attn.q_proj"), {}, "feat_encoder.* no target"),
        ({f"{Q}.lora_A.weight": torch.ones(8, 2048)}, {}, "is for no target"),
        ({f"{Q}.lora_A": torch.ones(8, 2048)}, {}, "lacks the tensor .*lora_B"),
        (halves() | {f"{Q}.lora_A": torch.ones(8, 2048) / 0}, {}, "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_adapter_is_refused(read, tensors, config, cause):
    with pytest.raises(AdapterError, match=cause):
        read(tensors, **config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_an_editor_has_saved_reads_the_same(read, tmp_path, encoding):
    read(halves(), alpha=4)
    config = tmp_path / CONFIG_FILE
    config.write_text(config.read_text() + "\r\n", encoding)
    assert read_adapter(tmp_path)[Q].up.unique().tolist() == [0.5]


def test_a_cut_file_is_refused(read, tmp_path):
    read(halves())
    file = tmp_path / WEIGHTS_FILE
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(AdapterError, match=r"Could not read .*safetensors"):
        read_adapter(tmp_path)


@pytest.mark.parametrize("use", [merge, lay_out])
def test_an_adapter_for_another_model_is_refused(read, use):
    with pytest.raises(
        AdapterError, match=r"q_proj has the shape \(1024, 2048\), but .*2048, 2048"
    ):
        use(read(halves(outputs=1024)))
    with pytest.raises(AdapterError, match=r"layers\.7.*no such layer"):
        use(read(halves(Q.replace("0", "7"))))


@pytest.mark.parametrize(
    ("tensors", "config", "fix"),
    [
        (halves(rank=32), {"r": 32}, "raise --max-lora-rank"),
        (
            halves("base_lm.layers.0.mlp.down_proj"),
            {"target_modules_lm": ["down_proj"]},
            "add down_proj to --lora-target-modules",
        ),
        (
            halves("stop_proj"),
            {"enable_proj": True, "target_proj_modules": ["stop_proj"]},
            "merge_lora",
        ),
    ],
    ids=["rank", "target", "stop head"],
)
def test_what_the_bank_cannot_take_names_the_fix(read, tensors, config, fix):
    with pytest.raises(AdapterError, match=fix):
        lay_out(read(tensors, **config))


def test_an_adapter_that_overflows_harms_no_other_row():
    bank, ones = AdapterBank(2, 1), torch.ones(2, 2)
    adapters = bank.adapters_for(Fusion({Q: 2}, 2, lambda weight: 2 * weight), ones)
    with pytest.raises(AdapterError, match="q_proj overflows"):
        bank.lay_out({Q: Update(3e38 * ones[:1], ones[:, :1])})
    for slot, size in ((1, 1e38), (2, 1)):
        bank.write(slot, bank.lay_out({Q: Update(size * ones[:1], ones[:, :1])}))
    bank.choose(torch.arange(3))
    updates = adapters.chosen.add(torch.zeros(3, 2), torch.ones(3, 2))
    assert updates[:, 0].tolist() == [0, torch.inf, 4]
