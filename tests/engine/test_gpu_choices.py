"""What the plugin chooses for a given card, made on vLLM's real configuration."""

import json

import pytest
import torch
from vllm import EngineArgs
from vllm.config import CUDAGraphMode

from benchmarks.random_checkpoint import release_config
from tests.support.release import meta_networks
from tests.support.tiny import TINY
from vllm_voxtalker.engine.attention import FLASH, TRITON, choose_attention
from vllm_voxtalker.engine.memory import GIB, Memory, fit_to_memory
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.sizes import weight_bytes
from vllm_voxtalker.model.transformer import Precision

FULL, PIECEWISE = CUDAGraphMode.FULL, CUDAGraphMode.FULL_AND_PIECEWISE


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size-config")
    (folder / "config.json").write_text(json.dumps(release_config()))

    def configure(graphs=None, **options):
        options = {"max_num_seqs": 256, "max_num_batched_tokens": 2048} | options
        config = EngineArgs(str(folder), tokenizer=TINY, **options).create_engine_config()
        # What the CPU platform has filled in, and a GPU would find unset.
        config.compilation_config.cudagraph_mode, config.model_config.enforce_eager = graphs, False
        for name in ("kv_cache_memory_bytes", "gpu_memory_utilization"):
            setattr(config.cache_config, name, options.get(name))
        return config

    return configure


@pytest.mark.parametrize(
    ("is_hopper", "options", "wanted"),
    [
        (True, {}, (FLASH, 3, FULL)),
        (False, {}, (FLASH, 2, PIECEWISE)),
        (True, {"attention_config": {"flash_attn_version": 2}}, (FLASH, 2, PIECEWISE)),
        (True, {"attention_backend": "TRITON_ATTN"}, (TRITON, 3, PIECEWISE)),
        (True, {"dtype": "float32"}, (TRITON, 3, PIECEWISE)),
    ],
)
def test_only_flash_attention_3_gets_whole_graphs(configure, is_hopper, options, wanted):
    config = configure(**options)
    choose_attention(config, is_hopper)
    attention, graphs = config.attention_config, config.compilation_config.cudagraph_mode
    assert (attention.backend, attention.flash_attn_version, graphs) == wanted


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attention_backend": "FLASHINFER"}, "FLASH_ATTN or TRITON_ATTN"),
        ({"attention_config": {"flash_attn_version": 4}}, "flash_attn_version 2"),
        ({"attention_config": {"flash_attn_version": 3}}, "flash_attn_version 2"),
        ({"attention_config": {"use_non_causal": True}}, "causal"),
        ({"attention_backend": "TRITON_ATTN", "graphs": FULL}, "needs FlashAttention 3"),
    ],
)
def test_untested_attention_is_refused(configure, options, cause):
    with pytest.raises(ValueError, match=cause):
        choose_attention(configure(**options), is_hopper=False)


def fitted(config, free, total=80):
    fit_to_memory(config, Memory(int(free * GIB), total * GIB))
    return config.scheduler_config.max_num_seqs, config.cache_config.kv_cache_memory_bytes


def test_slots_follow_the_free_memory(configure):
    sizes = [fitted(configure(), free) for free in (7, 7.5, 10)]
    slots = [count for count, _ in sizes]
    assert slots == sorted(set(slots)) and slots[1] >= 32
    assert all(cache >= 8192 * 36 * 1024 for _, cache in sizes)  # the longest request fits
    assert fitted(configure(), 23) == (256, None)  # vLLM sizes the cache


def test_adapters_take_their_room_from_the_cache(configure):
    bank = AdapterBank(8, 32, dtype=torch.bfloat16, device="meta")
    added = sum(storages(meta_networks(bank=bank), {}).values())
    added -= sum(storages(meta_networks(), {}).values())
    plain = fitted(configure(max_num_seqs=8), 8.6)
    adapted = fitted(
        configure(max_num_seqs=8, enable_lora=True, max_loras=8, max_lora_rank=32), 8.6
    )
    assert plain[1] - adapted[1] == pytest.approx(added, rel=0.03)


def test_the_users_own_sizes_hold(configure):
    assert fitted(configure(max_num_seqs=4), 7.5)[0] == 4
    assert fitted(configure(kv_cache_memory_bytes=GIB), 11) == (256, GIB)
    assert fitted(configure(gpu_memory_utilization=0.125), 80) == fitted(configure(), 10)


@pytest.mark.parametrize(
    ("options", "free", "message"),
    [
        ({}, 5.5, r"needs 6\.\d\d GiB .* the GPU has free 5\.50 GiB\. Free some\. .* fp8"),
        (
            {"gpu_memory_utilization": 0.05},
            80,
            r"--gpu-memory-utilization allows 4\.00 GiB\. Raise",
        ),
        ({"kv_cache_memory_bytes": 4 * GIB}, 8, r"needs 1\d\.\d\d GiB .* a smaller cache"),
    ],
)
def test_too_little_memory_says_how_much_is_needed(configure, options, free, message):
    with pytest.raises(ValueError, match=message):
        fitted(configure(**options), free)


def storages(value, found):
    if isinstance(value, torch.Tensor):
        found[id(value)] = value.nbytes
    elif isinstance(value, list | tuple):
        for item in value:
            storages(item, found)
    elif type(value).__module__.startswith("vllm_voxtalker") and id(value) not in found:
        found[id(value)] = 0
        storages(list(vars(value).values()), found)
    return found


@pytest.mark.parametrize("fp8", [False, True])
def test_the_estimate_of_the_weights_is_close(fp8):
    networks = meta_networks(Precision(torch.bfloat16, fp8))
    actual = sum(storages(networks, {}).values())
    assert weight_bytes(networks.config, 2, fp8) == pytest.approx(actual, rel=0.02)
