"""What the plugin does to vLLM's configuration. No engine is started."""

import logging

import pytest
import vllm
from vllm import EngineArgs, platforms
from vllm.model_executor.models import registry

from tests.support.tiny import TINY
from vllm_voxtalker.engine import plugin
from vllm_voxtalker.engine.hf_config import ARCHITECTURE
from vllm_voxtalker.engine.shared.params import seed_source


def configure(**options):
    return EngineArgs(TINY, **options).create_engine_config()


def test_defaults_keep_the_patch_table_small():
    config = configure(max_num_seqs=1024, max_num_active_seqs=600)
    assert config.scheduler_config.max_num_active_seqs == 512
    assert (config.scheduler_config.max_num_seqs, config.model_config.max_model_len) == (512, 8192)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float16"}, "--dtype float16"),
        ({"enable_lora": True, "fully_sharded_loras": True}, "fully_sharded_loras"),
        ({"enable_lora": True, "lora_target_modules": ["lm_head"]}, "not lm_head"),
        ({"load_format": "dummy"}, "--load-format dummy"),
        ({"load_format": "sharded_state"}, "--load-format sharded_state"),
        ({"load_format": "runai_streamer"}, "--load-format runai_streamer"),
        ({"kv_cache_dtype": "fp8"}, "--kv-cache-dtype fp8"),
        ({"kv_offloading_size": 1}, "--kv-offloading-size"),
        ({"kv_sharing_fast_prefill": True}, "--kv-sharing-fast-prefill"),
        ({"offload_group_size": 2}, "--offload-group-size"),
        ({"runner": "pooling"}, "--runner pooling"),
        ({"mm_encoder_only": True}, "--mm-encoder-only"),
        ({"enable_mm_embeds": True}, "--enable-mm-embeds"),
        ({"enable_prompt_embeds": True}, "--enable-prompt-embeds"),
        ({"skip_tokenizer_init": True}, "--skip-tokenizer-init"),
        ({"tokenizer_mode": "slow"}, "--tokenizer-mode slow"),
        ({"return_sampling_mask": True}, "--return-sampling-mask"),
        ({"ubatch_size": 2}, "--ubatch-size"),
        ({"enable_trace_replay": True}, "--enable-trace-replay"),
        ({"enable_batch_sharded_sampling": True}, "(?i)batch.sharded.sampling"),
        ({"model_weights": "s3://bucket/model"}, "object storage"),
        ({"override_generation_config": {"temperature": 0.5}}, "--override-generation-config"),
        ({"generation_config": "some/folder"}, "--generation-config"),
        ({"scheduler_cls": "my.Scheduler"}, "--scheduler-cls"),
        ({"worker_cls": "my.Worker"}, "--worker-cls"),
        ({"logits_processors": ["my:Processor"]}, "--logits-processors"),
        ({"cpu_offload_gb": 1}, "--cpu-offload-gb"),
        ({"pipeline_parallel_size": 2}, "(?i)pipeline.parallel"),
        ({"tensor_parallel_size": 4}, "2 key-value heads"),
        ({"limit_mm_per_prompt": {"audio": 0}}, "--limit-mm-per-prompt"),
        ({"compilation_config": {"mode": 3}}, "compilation mode"),
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "speculative"),
        ({"additional_config": {"voxtalker": {"float_vae": True}}}, "voxtalker.float_vae"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        configure(**options)


@pytest.mark.parametrize("name", ["VLLM_DISABLE_REQUEST_ID_RANDOMIZATION", "VLLM_BATCH_INVARIANT"])
def test_variables_that_cannot_work_are_refused(monkeypatch, name):
    monkeypatch.setattr(vllm.envs, name, True, raising=False)
    with pytest.raises(ValueError, match=name):
        configure()


def test_vllms_seed_repeats_the_seeds_of_requests_that_have_none():
    def draws(config, rank=0):
        source = seed_source(config, rank)
        return [source.getrandbits(63) for _ in range(2)]

    seeded, plain = configure(seed=7), configure()
    assert draws(seeded) == draws(seeded) != draws(configure(seed=8))
    assert len({*draws(seeded), *draws(seeded, rank=1)}) == 4
    assert draws(plain) != draws(plain)


@pytest.mark.parametrize(("plugins", "hints"), [(None, 1), (["voxtalker"], 0)])
def test_the_log_says_how_to_get_the_route(monkeypatch, caplog, plugins, hints):
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", plugins, raising=False)
    monkeypatch.setattr(logging.getLogger("vllm.voxtalker"), "handlers", [caplog.handler])
    configure()
    assert len({id(r) for r in caplog.records if "VLLM_PLUGINS=voxtalker" in r.message}) == hints


def test_a_first_start_needs_no_process_to_inspect_the_model(monkeypatch, tmp_path):
    plugin.register()
    monkeypatch.setattr(vllm.envs, "VLLM_CACHE_ROOT", str(tmp_path), raising=False)
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda _: pytest.fail("It started one."))
    assert vllm.ModelRegistry.models[ARCHITECTURE].inspect_model_cls().supports_multimodal


def test_another_minor_version_of_vllm_is_refused(monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.36.0")
    with pytest.raises(RuntimeError, match=r"needs vLLM 0\.35\.x, but 0\.36\.0"):
        plugin.register()


def test_the_cpu_platform_stays_out_when_vllm_finds_a_device(monkeypatch):
    monkeypatch.setitem(platforms.builtin_platform_plugins, "cuda", lambda: "a.Platform")
    assert plugin.find_platform() is None
