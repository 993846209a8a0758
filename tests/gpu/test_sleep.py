"""Sleep frees the GPU's memory, and all that was in it is whole again after waking."""

import pytest
import torch

from benchmarks.random_adapter import write_adapter
from tests.engine.driver import Driver
from tests.support import tiny
from tests.support.engines import latents_of, record_clip, start_engine
from vllm_voxtalker import audio_of, make_params, make_prompt

pytestmark = pytest.mark.gpu

MOST_BYTES_KEPT = 256 << 20


@pytest.fixture(scope="module")
def llm():
    options = {"enable_sleep_mode": True, "enable_lora": True, "max_num_seqs": 16}
    with start_engine(tiny.TINY, {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}, **options) as engine:
        yield engine


def spoil_free_memory():
    """What waking maps may be these very pages."""
    torch.full((2**29,), torch.nan, device="cuda")
    torch.cuda.empty_cache()


@pytest.mark.parametrize("level", [1, 2])
def test_the_speech_is_the_same_after_sleep(llm, tmp_path_factory, level):
    from vllm.lora.request import LoRARequest

    adapter = write_adapter(tmp_path_factory.mktemp("adapters") / "ann", tiny.TINY, 0)
    prompt = make_prompt("red tiger", ref_audio=record_clip(llm, "(low voice)blue yellow purple"))

    def takes():
        assert llm.reset_prefix_cache()
        for lora in (None, LoRARequest("ann", level, str(adapter))):
            (output,) = llm.generate(prompt, make_params(seed=1), lora_request=lora, use_tqdm=False)
            yield latents_of(output).tobytes(), audio_of(output).samples.tobytes()

    wanted = list(takes())
    llm.sleep(level)
    spoil_free_memory()
    llm.wake_up()
    assert list(takes()) == wanted


def test_a_request_that_is_kept_goes_on_after_sleep(llm):
    driver, text = Driver(llm), "red blue yellow purple forest"
    driver.add("kept", make_prompt(text), make_params(seed=0))
    driver.step(6)
    llm.sleep(mode="keep")
    spoil_free_memory()
    llm.wake_up()
    driver.drain()
    assert tiny.hear(driver.take("kept")[1]).text == text


def test_nearly_all_that_pytorch_holds_is_in_pools_that_sleep(llm):
    from vllm.device_allocator import get_mem_allocator_instance

    llm.sleep()
    pools = get_mem_allocator_instance().allocator_and_pools
    freed = {pool.id for entries in pools.values() for pool, _ in entries}
    kept = [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] not in freed]
    llm.wake_up()
    assert {each["segment_pool_id"] for each in kept} <= {(0, 0)}  # so no graph's
    assert sum(each["total_size"] for each in kept) < MOST_BYTES_KEPT
