"""What the plugin does to vLLM's configuration. No engine is started."""

import inspect
import os
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import pytest
import vllm
from packaging.requirements import Requirement
from vllm import EngineArgs, platforms
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.model_executor.models import registry
from vllm.plugins.lora_resolvers import hf_hub_resolver
from vllm.usage.usage_lib import UsageContext

from tests.support.device import HAS_GPU
from tests.support.tiny import TINY
from vllm_voxtalker.engine import compat, plugin, startup
from vllm_voxtalker.engine.front.command import names_a_model
from vllm_voxtalker.engine.hf_config import ARCHITECTURE
from vllm_voxtalker.engine.plugin_names import ENDPOINT_GROUP, NAME, allow_plugin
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


@pytest.mark.parametrize(
    "name",
    [
        "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION",
        "VLLM_BATCH_INVARIANT",
        "VLLM_DEBUG_LOG_API_SERVER_RESPONSE",
    ],
)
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


def serve(headless=False, **options):
    return EngineArgs(TINY, **options).create_engine_config(
        UsageContext.OPENAI_API_SERVER, headless
    )


@pytest.fixture
def allowed(monkeypatch):
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", ["voxtalker"], raising=False)


def test_only_a_server_needs_the_variable(monkeypatch):
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", None, raising=False)
    with pytest.raises(SystemExit, match=r"no speech routes.*`voxtalker serve`"):
        serve()
    assert serve(headless=True).model_config.model == configure().model_config.model == TINY


def test_a_server_whose_routes_cannot_be_imported_does_not_start(monkeypatch, allowed):
    serve()
    monkeypatch.setitem(sys.modules, entry_points(group=ENDPOINT_GROUP)[NAME].module, None)
    with pytest.raises(SystemExit, match=r"can't be imported \(ModuleNotFoundError.*Install it"):
        serve()


def test_front_ends_with_no_plugin_routes_are_refused(monkeypatch, allowed):
    assert f"from {startup.GRPC_SERVER} import" in inspect.getsource(ServeSubcommand.cmd)
    is_imported = mock.patch.dict(sys.modules, {startup.GRPC_SERVER: None})
    with is_imported, pytest.raises(SystemExit, match="remove --grpc"):
        serve()
    monkeypatch.setattr(vllm.envs, "VLLM_USE_RUST_FRONTEND", True, raising=False)
    with pytest.raises(SystemExit, match="VLLM_USE_RUST_FRONTEND"):
        serve()


def test_a_refusal_is_its_message_alone(allowed):
    message = "VoxCPM2 can't run with --dtype float16: remove it."
    with pytest.raises(ValueError, match=f"^{message}$"):
        configure(dtype="float16")
    with pytest.raises(SystemExit, match=f"^Error: {message}$"):
        serve(dtype="float16")


def test_our_wrapper_takes_all_that_vllms_method_does():
    ours = inspect.signature(startup._create_engine_config, follow_wrapped=False)
    assert list(ours.parameters) == list(inspect.signature(startup._VLLMS_CREATE).parameters)


@pytest.mark.skipif(compat.minor_version() == "0.35", reason="they are new in 0.36")
def test_the_newest_options_that_cannot_work_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="--model-share-config"):
        configure(model_share_config={"export": True})
    monkeypatch.setattr(vllm.envs, "VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME", True, raising=False)
    with pytest.raises(ValueError, match="WARMUP_ONCE_PER_REGIME"):
        configure()


@pytest.mark.skipif(HAS_GPU, reason="the platform is for machines with no GPU")
def test_a_gpu_with_a_broken_driver_is_not_passed_over_for_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr("vllm_voxtalker.engine.cpu.platform.NVIDIA_DEVICE", tmp_path)
    with pytest.raises(ValueError, match="has an NVIDIA GPU, but NVIDIA's driver"):
        configure()


@pytest.mark.parametrize(
    ("flags", "is_named"),
    [
        ([], False),
        (["some/model", "--port", "1"], True),
        (["--port", "1", "--served-model-name", "tts"], False),
        (["--port", "1", "some/model"], True),
        (["--model=some/model"], True),
        (["--config", "max-num-seqs: 4"], False),
        (["--config", "model: some/model"], True),
    ],
)
def test_serve_finds_the_model_wherever_vllm_would(tmp_path, flags, is_named):
    if flags[:1] == ["--config"]:
        (tmp_path / "flags.yaml").write_text(flags[1])
        flags = ["--config", str(tmp_path / "flags.yaml")]
    assert names_a_model(flags) == is_named


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("VLLM_PLUGINS", "")
    monkeypatch.delenv("VLLM_PLUGINS")

    def install(**groups):
        (folder := tmp_path / "neighbour-1.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: neighbour\nVersion: 1\n")
        entries = (
            f"[vllm.{group}_plugins]\n{name} = os:getcwd\n" for group, name in groups.items()
        )
        (folder / "entry_points.txt").write_text("".join(entries))

    return install


def test_serve_keeps_the_plugins_that_vllm_would_have_loaded(install):
    install(general="model", stat_logger="stats", endpoint="routes")
    allow_plugin()
    names = set(os.environ["VLLM_PLUGINS"].split(","))
    assert names >= {"model", "stats", "lora_filesystem_resolver", NAME} and "routes" not in names
    for given, wanted in [("", NAME), ("routes", f"routes,{NAME}"), (f"{NAME},a", f"{NAME},a")]:
        os.environ["VLLM_PLUGINS"] = given
        allow_plugin()
        assert os.environ["VLLM_PLUGINS"] == wanted


def test_serve_never_turns_on_downloads_from_the_hub(install):
    def resolvers():
        allow_plugin()
        names = os.environ["VLLM_PLUGINS"].split(",")
        envs = mock.Mock(VLLM_PLUGINS=names, VLLM_LORA_RESOLVER_HF_REPO_LIST="acme/adapters")
        with mock.patch.multiple(
            hf_hub_resolver, envs=envs, HfHubResolver=mock.Mock(), LoRAResolverRegistry=mock.Mock()
        ):
            hf_hub_resolver.register_hf_hub_resolver()
            return hf_hub_resolver.HfHubResolver.call_count

    assert resolvers() == 0
    os.environ["VLLM_PLUGINS"] = "lora_hf_hub_resolver"
    assert resolvers() == 1


def test_serve_never_turns_on_anothers_routes(install):
    install(general="both", endpoint="both")
    with pytest.raises(ValueError, match=r"plugin both .* Set VLLM_PLUGINS"):
        allow_plugin()


def test_a_first_start_needs_no_process_to_inspect_the_model(monkeypatch, tmp_path):
    plugin.register()
    monkeypatch.setattr(vllm.envs, "VLLM_CACHE_ROOT", str(tmp_path), raising=False)
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda _: pytest.fail("It started one."))
    assert vllm.ModelRegistry.models[ARCHITECTURE].inspect_model_cls().supports_multimodal


def test_the_package_asks_for_the_versions_that_we_support():
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())
    asked = [Requirement(line) for line in project["project"]["dependencies"]]
    (wanted,) = (one.specifier for one in asked if one.name == "vllm")
    assert wanted == Requirement(compat.REQUIREMENT).specifier
    assert tuple(wanted.filter(f"0.{minor}" for minor in range(100))) == compat.VERSIONS


def test_the_cpu_platform_stays_out_when_vllm_finds_a_device(monkeypatch):
    monkeypatch.setitem(platforms.builtin_platform_plugins, "cuda", lambda: "a.Platform")
    assert plugin.find_platform() is None


@pytest.mark.skipif(HAS_GPU, reason="the platform is for machines with no GPU")
def test_the_cpu_platform_stays_out_when_another_plugin_finds_a_device(install, monkeypatch):
    install(platform="npu")
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", None, raising=False)
    assert plugin.find_platform() is None
    monkeypatch.setattr(vllm.envs, "VLLM_PLUGINS", [NAME])
    assert plugin.find_platform() == plugin.CPU_PLATFORM
