"""What the plugin chooses for a given card, from vLLM's real defaults for a GPU."""

import json

import pytest
import torch

from benchmarks.random_checkpoint import release_config
from tests.engine.gpu_host import GIB, GpuHost
from tests.support.release import meta_networks
from vllm_voxtalker.engine.compat import INT8
from vllm_voxtalker.engine.memory import CONTEXT_BYTES
from vllm_voxtalker.model.adapter_bank import AdapterBank
from vllm_voxtalker.model.sizes import weight_bytes
from vllm_voxtalker.model.transformer import Precision

H200, L4 = {"architecture": 90, "total": 140}, {"architecture": 89, "total": 23}
TOKEN_BYTES = 36 * 1024
IN_PIECES = {"compilation_config": {"cudagraph_mode": "FULL_AND_PIECEWISE"}}


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size-config")
    (folder / "config.json").write_text(json.dumps(release_config()))
    with GpuHost(folder) as host:
        yield host.configure


@pytest.mark.parametrize(
    ("card", "options", "wanted"),
    [
        (H200, {}, (None, None, "FULL")),
        (L4, {}, (None, None, "FULL")),
        (L4, {"dtype": "float32"}, (None, None, "FULL")),
        (H200, {"attention_backend": "FLASH_ATTN"}, ("FLASH_ATTN", 3, "FULL_AND_PIECEWISE")),
        (L4, IN_PIECES, ("FLASH_ATTN", 2, "FULL_AND_PIECEWISE")),
        (
            H200,
            {"attention_config": {"flash_attn_version": 2}},
            ("FLASH_ATTN", 2, "FULL_AND_PIECEWISE"),
        ),
        (H200, {"attention_backend": "TRITON_ATTN"}, ("TRITON_ATTN", 3, "FULL_AND_PIECEWISE")),
        (H200, IN_PIECES | {"dtype": "float32"}, ("TRITON_ATTN", 3, "FULL_AND_PIECEWISE")),
        (H200, {"enforce_eager": True}, (None, None, "NONE")),
    ],
)
def test_only_our_own_attention_gets_whole_graphs(configure, card, options, wanted):
    chosen = configure(card, **options)
    assert (chosen.backend, chosen.flash_attention, chosen.graphs) == wanted
    assert (chosen.compilation, chosen.worker) == ("NONE", "SpeechWorker")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attention_backend": "FLASHINFER"}, "FLASH_ATTN or TRITON_ATTN"),
        ({"attention_config": {"flash_attn_version": 4}}, "flash_attn_version 2"),
        ({"attention_config": {"flash_attn_version": 3}}, "flash_attn_version 2"),
        ({"attention_config": {"use_non_causal": True}}, "causal"),
        (
            {"attention_backend": "TRITON_ATTN", "compilation_config": {"cudagraph_mode": "FULL"}},
            "needs VoxCPM2's own attention",
        ),
    ],
)
def test_untested_attention_is_refused(configure, options, cause):
    with pytest.raises(ValueError, match=cause):
        configure(L4, **options)


@pytest.mark.parametrize(
    ("host", "options", "message"),
    [
        (
            {"cuda": 12080},
            {},
            r"supports CUDA 12\.8, and PyTorch needs CUDA 13\. Install driver 580",
        ),
        ({"status": 803}, {}, r"CUDA can't use the GPU \(cuInit: no good\)\. See that nvidia-smi"),
        ({"architecture": 75}, {}, "Ampere generation or later, and this is a Test Card"),
        ({"architecture": 86}, {"quantization": "fp8"}, "fp8 needs a GPU of the Ada generation"),
        ({}, {"device_ids": [5]}, r"--device-ids names GPU 5, and CUDA sees only \[0, 1\]"),
        ({"env": {"PATH": "/nowhere"}}, {}, "needs a C compiler, and gcc or clang was not found"),
        ({"env": {"CC": "no-such-cc"}}, {}, "no-such-cc was not found. Install one"),
        ({"headers": "/nowhere"}, {}, r"Python\.h.*apt install python3\.\d+-dev"),
    ],
)
def test_a_host_that_cannot_run_it_is_told_why(configure, host, options, message):
    with pytest.raises(ValueError, match=message) as refusal:
        configure(L4 | host, **options)
    assert "\n" not in str(refusal.value)


def test_only_the_cards_that_this_hosts_engines_use_are_checked(configure):
    for options in ({"tensor_parallel_size": 2}, {"data_parallel_size": 2}, {"device_ids": [1]}):
        with pytest.raises(ValueError, match="CUDA can't use the GPU"):
            configure(L4, **options)
    for options in ({"tensor_parallel_size": 2, "nnodes": 2}, {"device_ids": [0, 1]}):
        assert configure(L4, **options).slots == 256


def test_a_large_card_is_not_filled(configure):
    chosen = configure(H200)
    assert (chosen.slots, chosen.cache) == (512, (512 * 640 + 64_000) * TOKEN_BYTES)
    assert chosen.utilization * 140 < 28
    assert configure(H200, max_num_seqs=32).cache < 3 * GIB
    beside_an_llm = configure(H200 | {"free": 30})
    assert (beside_an_llm.cache, beside_an_llm.utilization) == (chosen.cache, chosen.utilization)


def test_slots_follow_the_memory_that_cuda_reports(configure):
    """NVML, which this host lacks, may refuse or describe a MIG slice's whole card."""
    sizes = [configure(H200 | {"free": free}) for free in (6.5, 7, 9.5)]
    slots = [chosen.slots for chosen in sizes]
    assert slots == sorted(set(slots)) and slots[1] >= 32
    assert all(chosen.cache >= 8192 * TOKEN_BYTES for chosen in sizes)  # the longest request fits


def test_api_workers_learn_the_slots_that_were_fitted(configure):
    card = L4 | {"free": 8}
    parent = configure(card, _api_process_count=2, _api_process_rank=-1)
    worker = configure(card | {"env": parent.env}, _api_process_count=2, _api_process_rank=1)
    assert worker.slots == parent.slots < 256


def test_int8_weights_serve_a_crowd_in_5_5_gib_on_ampere(configure):
    card = L4 | {"free": 5.5 - CONTEXT_BYTES / GIB, "architecture": 86}
    with pytest.raises(ValueError, match=rf"--quantization {INT8} needs 1\.5 GiB less\.$"):
        configure(card)
    assert configure(card, quantization=INT8).slots >= 16


def test_a_card_that_shares_the_hosts_memory_may_use_the_page_cache(configure):
    assert configure(L4 | {"free": 1, "is_integrated": 1}).slots == 256


def test_adapters_take_their_room_from_the_cache(configure):
    bank = AdapterBank(8, 32, dtype=torch.bfloat16, device="meta")
    added = sum(storages(meta_networks(bank=bank), {}).values())
    added -= sum(storages(meta_networks(), {}).values())
    card, lora = L4 | {"free": 8.1}, {"enable_lora": True, "max_loras": 8, "max_lora_rank": 32}
    plain, adapted = configure(card, max_num_seqs=8), configure(card, max_num_seqs=8, **lora)
    assert plain.cache - adapted.cache == pytest.approx(added, rel=0.03)


def test_vllms_memory_flags_decide(configure):
    assert configure(L4 | {"free": 7}, max_num_seqs=4).slots == 4
    fixed = configure(L4 | {"free": 11}, kv_cache_memory_bytes=GIB)
    assert (fixed.slots, fixed.cache) == (256, GIB)
    assert fixed.utilization * 23 < 11  # or vLLM would not start
    filled = configure(H200, gpu_memory_utilization=0.5)
    assert (filled.cache, filled.utilization) == (None, 0.5)
    assert configure(H200, enable_extensible_kv_cache=True).cache is None
    assert configure(H200, gpu_memory_utilization=0.07).slots == 128


@pytest.mark.parametrize(
    ("options", "free", "message"),
    [
        ({}, 4.5, r"needs 6\.\d\d GiB .* the GPU has free 5\.01 GiB\. Free some\. .*int8.* fp8"),
        (
            {"gpu_memory_utilization": 0.03},
            80,
            r"--gpu-memory-utilization allows 4\.20 GiB\. Raise",
        ),
        ({"enable_extensible_kv_cache": True}, 8, "Remove --enable-extensible-kv-cache"),
        ({"kv_cache_memory_bytes": 4 * GIB}, 8, r"needs 1\d\.\d\d GiB .* a smaller cache"),
    ],
)
def test_too_little_memory_says_how_much_is_needed(configure, options, free, message):
    with pytest.raises(ValueError, match=message):
        configure(H200 | {"free": free}, **options)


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


@pytest.mark.parametrize("rounding", [{}, {"fp8": True}, {"int8": True}], ids=str)
def test_the_estimate_of_the_weights_is_close(rounding):
    networks = meta_networks(Precision(torch.bfloat16, **rounding))
    actual = sum(storages(networks, {}).values())
    assert weight_bytes(networks.config, 2, **rounding) == pytest.approx(actual, rel=0.02)
