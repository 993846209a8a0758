"""Whether a sleeping worker finds the memory that it needs, with a stand-in for CUDA's figures."""

import pytest
import torch
from vllm.platforms import current_platform


@pytest.mark.parametrize("is_integrated", [False, True])
def test_only_a_gpu_that_shares_the_hosts_memory_may_use_the_page_cache(
    core, monkeypatch, is_integrated
):
    monkeypatch.setattr(core.model_executor.driver_worker.worker, "_bytes_to_wake", 1 << 20)
    monkeypatch.setattr(type(current_platform), "is_integrated_gpu", lambda *_: is_integrated)
    monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda *_: (0, 1 << 37))
    assert core.collective_rpc("has_memory_to_wake") == [is_integrated]
