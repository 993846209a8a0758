"""`voxtalker tune`, cut down to one layer of each kind."""

import pytest
import torch

from tests.support.device import needs_fp8
from vllm_voxtalker.entrypoints.cli import tune
from vllm_voxtalker.entrypoints.cli.main import main
from vllm_voxtalker.kernels import tables
from vllm_voxtalker.kernels.plans import read_plan
from vllm_voxtalker.kernels.tuning import matmuls, search, vae

pytestmark = pytest.mark.gpu


@needs_fp8
def test_the_plans_for_a_gate_in_fp8_pass_the_check():
    (_, _, gate, _), _ = next(matmuls.layers(fp8=True))
    for rows in (8, 704):
        assert gate.error(next(gate.candidates(rows)), rows) < search.MOST_ERROR / 2


def test_it_writes_plans_that_an_engine_finds_and_that_are_right(monkeypatch, tmp_path, capsys):
    (four, _), convolution = next(matmuls.layers(fp8=False)), next(iter(vae.layers()))
    monkeypatch.setattr(matmuls, "layers", lambda fp8: [(four, [8, 704])])
    monkeypatch.setattr(vae, "layers", lambda: [convolution])
    monkeypatch.setattr(tune, "usable_cores", lambda: 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    try:
        assert main(["tune"]) == 0
        assert tables.find_table(matmuls.CARD).is_relative_to(tmp_path)
        tables.table_for.cache_clear()
        table = tables.table_for(matmuls.CARD)
    finally:
        tables.table_for.cache_clear()
        torch.cuda.empty_cache()
    assert "Timing: 100%" in capsys.readouterr().err
    for case in four:
        choices = table[f"{case.outputs}x{case.inputs} bfloat16"]
        assert choices[-1][0] == 704
        for rows, plan in choices:
            assert case.error(read_plan(plan), rows) < search.MOST_ERROR
