"""How many API workers `voxtalker serve` starts, and how a bad start of several ends."""

import json
import logging
import os

import pytest
from vllm import EngineArgs
from vllm.usage.usage_lib import UsageContext

from tests.entrypoints.api import FLAGS, settings_flag
from tests.support.tiny import TINY
from vllm_voxtalker.bench.local_server import launch
from vllm_voxtalker.engine import startup
from vllm_voxtalker.engine.front import command


@pytest.fixture
def big_host(monkeypatch):
    for module in (command, startup):
        monkeypatch.setattr(module, "usable_cores", lambda: 16)
        monkeypatch.setattr(module, "usable_memory", lambda _: 128 << 30)
        monkeypatch.setattr(module, "current_platform", type("Gpu", (), {"is_cpu": lambda: False}))


@pytest.fixture
def log(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    for module in (command, startup):
        monkeypatch.setattr(module, "logger", logging.getLogger(__name__))
    return caplog


def choose(*flags, model=TINY):
    return command.choose_api_workers(command.parse_command(["serve", str(model), *flags]))


def test_a_big_host_gets_four_workers(big_host, tmp_path):
    assert choose() == choose("--uds", "/s", *settings_flag(idle_sleep_seconds=9)) == 4
    assert choose("--data-parallel-size", "2") == 4
    assert choose(*settings_flag(encoder_processes=5)) == 2
    for flags in (["--headless"], ["--data-parallel-size", "8"], settings_flag(no_such=1)):
        assert choose(*flags) is None
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    assert choose(model=tmp_path) is None


def test_an_engine_on_a_cpu_keeps_the_cores(big_host, monkeypatch):
    monkeypatch.setattr(command.current_platform, "is_cpu", lambda: True)
    assert choose() is None


@pytest.mark.parametrize(
    "cause",
    [
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING",
        "VLLM_KEEP_ALIVE_ON_ENGINE_DEATH",
        "VLLM_SERVER_DEV_MODE",
        "--seed 7",
        "--max-num-queued-tokens 900",
        "--middleware a.b",
        '--profiler-config {"profiler":"cuda"}',
    ],
)
def test_what_needs_one_worker_gets_one_and_the_log_says_so(big_host, cause, monkeypatch, log):
    if is_variable := cause.startswith("VLLM"):
        monkeypatch.setitem(vars(command.envs), cause, True)  # an engine has them cached
    assert choose(*([] if is_variable else cause.split())) is None
    assert f"but not with {cause.split()[0]}." in log.text


def test_vllm_serve_suggests_workers_and_keeps_idle_connections(big_host, monkeypatch, log):
    def configure():
        EngineArgs(TINY).create_engine_config(UsageContext.OPENAI_API_SERVER)
        return int(os.environ["VLLM_HTTP_TIMEOUT_KEEP_ALIVE"])

    monkeypatch.setattr(startup, "_require_routes", lambda: None)
    monkeypatch.setenv("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "9")
    assert configure() == 9 and "--api-server-count" not in log.text
    monkeypatch.delenv("VLLM_HTTP_TIMEOUT_KEEP_ALIVE")
    monkeypatch.setattr(startup, "OUR_COMMAND", "not imported")
    assert configure() >= 75 and "more streams with 4" in log.text


@pytest.mark.slow
def test_a_cause_that_stops_every_worker_is_shown_once_and_last(tmp_path):
    flags = [*FLAGS, "--api-server-count", "2", *settings_flag(import_voices_from=tmp_path / "no")]
    with launch(str(TINY), flags) as server:
        assert server.process.wait(400) == 1
        log = server.log.read_text()
    assert log.count("is not a folder") == 2  # the line that raises it, and its message
    assert f"{tmp_path}/no is not a folder." in log.splitlines()[-1]
