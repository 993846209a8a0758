import sys
from types import SimpleNamespace

import pytest

from vllm_voxtalker.engine.shared import lifetime


@pytest.mark.parametrize(
    ("flags", "parsed", "wanted"),
    [
        ([], 0, lifetime.DEFAULT_DRAIN_SECONDS),
        (["--config", "other.yaml"], 0, lifetime.DEFAULT_DRAIN_SECONDS),
        (["--shutdown-timeout", "90"], 90, 90),
        (["--shutdown-timeout", "0"], 0, 0),
        (["--shutdown_timeout=0"], 0, 0),
        (["--config", "zero.yaml"], 0, 0),
    ],
)
def test_only_a_timeout_of_zero_that_was_asked_for_skips_the_drain(
    flags, parsed, wanted, tmp_path, monkeypatch
):
    (tmp_path / "other.yaml").write_text("max-num-seqs: 4")
    (tmp_path / "zero.yaml").write_text("shutdown-timeout: 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["vllm", "serve", "model", *flags])
    for rank, more in ((0, None), (-1, wanted + lifetime.EXIT_SECONDS)):
        parallel = SimpleNamespace(_api_process_rank=rank)
        config = SimpleNamespace(shutdown_timeout=parsed, parallel_config=parallel)
        assert lifetime.drain_seconds(config) == wanted
        lifetime.make_room_for_the_drain(config)
        assert config.shutdown_timeout == (more or parsed)
