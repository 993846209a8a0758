"""What the plugin does to vLLM's configuration. No engine is started."""

import logging

import pytest
import vllm
from vllm import EngineArgs, platforms

from tests.support.tiny import TINY
from vllm_voxtalker.engine import plugin


def configure(**options):
    return EngineArgs(TINY, **options).create_engine_config()


def test_defaults_keep_the_patch_table_small():
    config = configure(max_num_seqs=1024)
    assert (config.scheduler_config.max_num_seqs, config.model_config.max_model_len) == (512, 8192)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float16"}, "--dtype float16"),
        ({"enable_lora": True, "fully_sharded_loras": True}, "fully_sharded_loras"),
        ({"enable_lora": True, "lora_target_modules": ["lm_head"]}, "not lm_head"),
        ({"load_format": "dummy"}, "--load-format dummy"),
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


def test_request_ids_must_stay_unique(monkeypatch):
    monkeypatch.setattr(vllm.envs, "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION", True, raising=False)
    with pytest.raises(ValueError, match="VLLM_DISABLE_REQUEST_ID_RANDOMIZATION"):
        configure()


@pytest.mark.parametrize(("plugins", "hints"), [(None, 1), (["voxtalker"], 0)])
def test_the_log_says_how_to_get_the_route(monkeypatch, caplog, plugins, hints):
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", plugins, raising=False)
    monkeypatch.setattr(logging.getLogger("vllm.voxtalker"), "handlers", [caplog.handler])
    configure()
    assert len({id(r) for r in caplog.records if "VLLM_PLUGINS=voxtalker" in r.message}) == hints


def test_another_minor_version_of_vllm_is_refused(monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.36.0")
    with pytest.raises(RuntimeError, match=r"needs vLLM 0\.35\.x, but 0\.36\.0"):
        plugin.register()


def test_the_cpu_platform_stays_out_when_vllm_finds_a_device(monkeypatch):
    monkeypatch.setitem(platforms.builtin_platform_plugins, "cuda", lambda: "a.Platform")
    assert plugin.find_platform() is None
