"""A table of plans is used only on the card generation and the Triton that it names."""

import pytest
import torch
import triton

from vllm_voxtalker.entrypoints.cli.main import main
from vllm_voxtalker.kernels import tables

CARD = torch.device("cuda", 0)


@pytest.fixture
def table_on(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def table_on(architecture, version, card="NVIDIA H200", sms=132):
        monkeypatch.setattr(tables, "sm_count", lambda device: sms)
        monkeypatch.setattr(tables, "architecture", lambda device: architecture)
        monkeypatch.setattr(triton, "__version__", version)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: card)
        return tables.table_for.__wrapped__(CARD)

    return table_on


def test_hopper_has_a_table_for_the_installed_triton_and_no_other(table_on):
    installed = triton.__version__
    assert table_on(90, installed)
    assert not table_on(90, "3.6.0")
    assert not table_on(89, installed)


def test_a_users_table_comes_first_on_that_card_alone(table_on):
    shipped, own = table_on(90, "3.8.0"), {"8x8 bfloat16": [[16, ["library"]]]}
    path = tables.own_path(CARD)
    path.parent.mkdir(parents=True)
    tables.write_table(own, path)
    assert table_on(90, "3.8.1") == own
    assert table_on(90, "3.8.0", "NVIDIA H100") == shipped
    assert not table_on(90, "3.9.0")

    path.write_text("{")
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        table_on(90, "3.8.0")


def test_a_hopper_with_fewer_sms_gets_no_tiles_that_were_fitted_to_132(table_on):
    def kernels(table):
        return {plan[0] for choices in table.values() for _, plan in choices}

    shipped, smaller = (table_on(90, "3.8.0", "NVIDIA H20", sms) for sms in (132, 78))
    assert kernels(shipped) - kernels(smaller) == {"many_rows"}

    path = tables.own_path(CARD)
    path.parent.mkdir(parents=True)
    tables.write_table(shipped, path)
    assert table_on(90, "3.8.0", "NVIDIA H20", 78) == shipped


def test_tuning_with_no_gpu_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["tune"]) == 1
    assert "needs an NVIDIA GPU" in capsys.readouterr().err
