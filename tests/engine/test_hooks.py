"""vLLM really calls what we write for it. A hook that it dropped would be skipped in silence.

The list comes from our classes, so a new hook needs either a call here or a reason below.
"""

import asyncio
from importlib.metadata import entry_points

import pytest
import torch

from tests.engine.driver import Driver
from tests.support.device import HAS_GPU
from tests.support.hooks import called_by_vllm, hooks
from vllm_voxtalker import InvalidRequestError, make_params, make_prompt
from vllm_voxtalker.engine.compat import minor_version

# This engine has no occasion to call these. They must at least still be overrides.
UNCALLED = {
    # The registry wants them of a multimodal model, but we embed and lay out prompts ourselves.
    *("Talker.embed_input_ids", "Talker.get_language_model", "Talker.get_placeholder_str"),
    "PortableCpuPlatform.get_attn_backend_cls",  # for other models, as in tests/entrypoints
    "PortableCpuPlatform.import_kernels",  # called as vLLM is imported; see below
    "PortableCpuPlatform.device_id_to_physical_device_id",  # tests/release can't start without it
    "ClipConnection.get_async_client",  # front/test_addresses.py fetches through vLLM's connector
    "_BytesReader.get_max_bytes",  # tests/entrypoints has a download that is too large
    "_InspectedInPlace.inspect_model_cls",  # once in a process, which an earlier test may have had
}
if not HAS_GPU:
    UNCALLED |= {"SpeechState.capture_inner_cudagraphs", "SpeechState.prepare_dummy_inputs"}


def speak_and_leave(llm, clip):
    driver = Driver(llm)
    driver.add("leaves", make_prompt("Red blue.", ref_audio=clip), make_params(seed=0))
    driver.step(3)
    llm.llm_engine.abort_request(["leaves"])
    driver.drain()
    assert llm.collective_rpc("count_live_requests") == [0]


def sleep_and_wake(llm):
    llm.sleep(level=2)
    llm.wake_up()
    assert llm.collective_rpc("has_memory_to_wake") == [True]
    with pytest.raises(ValueError, match="can't be reloaded"):
        llm.collective_rpc("reload_weights")


def manage_adapters(engine):
    from vllm.lora.request import LoRARequest

    assert engine.list_loras() == set()
    for call, argument, refusal in [
        (engine.add_lora, LoRARequest("nowhere", 404, "/nowhere"), "enable.lora"),
        (engine.pin_lora, 1, "--max-loras"),
        (engine.remove_lora, 1, "stays loaded"),
    ]:
        with pytest.raises(ValueError, match=refusal):
            call(argument)


def ask_for_text(llm):
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest
    from vllm.renderers import ChatParams
    from vllm.renderers.online_renderer import OnlineRenderer

    chat = [{"role": "user", "content": "Red."}]
    options = {"request_logger": None}
    if minor_version() == "0.35":
        options |= {"chat_template": None, "chat_template_content_format": "auto"}
    online = OnlineRenderer(llm.model_config, llm.renderer, **options)
    for ask in (
        lambda: llm.chat(chat),
        lambda: asyncio.run(llm.renderer.render_chat_async([chat], ChatParams())),
        lambda: asyncio.run(online.preprocess_cmpl(CompletionRequest(prompt="Red."), ["Red."])),
    ):
        with pytest.raises(InvalidRequestError, match="makes speech"):
            ask()


def test_vllm_calls_each_hook(llm, clips):
    assert "backend=CUSTOM" in llm.apply_model(repr)[0]
    speak_and_leave(llm, clips["low"])
    manage_adapters(llm.llm_engine)
    ask_for_text(llm)
    sleep_and_wake(llm)

    assert {"SpeechWorker.execute_model", "SpeechRenderer.render_cmpl"} <= hooks().keys()
    for hook in sorted(hooks().keys() - called_by_vllm):
        cls, name = hooks()[hook]
        theirs = getattr(super(cls, cls), name, None)
        assert theirs is not None, f"vLLM neither has nor calls {hook}"
        # If it renamed an abstract method, our class could not be instantiated.
        is_required = getattr(theirs, "__isabstractmethod__", False)
        assert is_required or hook in UNCALLED, f"vLLM did not call {hook}"


@pytest.mark.skipif(HAS_GPU, reason="the platform is for machines with no GPU")
def test_vllm_takes_our_platform_and_its_kernels(llm):
    from vllm.platforms import current_platform

    assert type(current_platform).__name__ == "PortableCpuPlatform"
    assert torch.ops._C.init_cpu_memory_env([0]) is None


def test_vllm_loads_each_of_our_entry_points(monkeypatch):
    from vllm import envs, plugins

    monkeypatch.setattr(envs, "VLLM_PLUGINS", ["voxtalker"], raising=False)
    groups = {entry.group for entry in entry_points(name="voxtalker")} - {"console_scripts"}
    assert groups == {
        plugins.PLATFORM_PLUGINS_GROUP,
        plugins.DEFAULT_PLUGINS_GROUP,
        plugins.ENDPOINT_PLUGINS_GROUP,
    }
    assert [plugin.name for plugin in plugins.load_endpoint_plugins(("generate",))] == ["voxtalker"]
