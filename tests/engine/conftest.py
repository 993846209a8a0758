"""One real engine in fp32, small enough that steps split prompts and requests get preempted.

It runs in the test's process, so that a test can step it and look inside.
"""

from contextlib import contextmanager
from unittest import mock

import pytest

from tests.support import tiny
from tests.support.device import HAS_GPU
from tests.support.engines import record_clip, start_engine
from tests.support.hooks import noting_calls
from tests.support.oracle import Oracle

SLOTS = 6


@contextmanager
def warmed_up_like_a_gpu():
    """A CPU skips the profiling run and the made-up requests that every GPU starts with."""
    if HAS_GPU:
        yield
        return
    from vllm.platforms import current_platform

    assert current_platform.is_cpu()
    from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip
    from vllm.v1.worker.gpu import warmup

    def warm_up(worker, finish=CPUWorker.compile_or_warm_up_model):
        hooks = worker.model_runner, worker.execute_model, worker.sample_tokens
        worker.model_runner.profile_run()
        warmup.warmup_kernels(*hooks)
        assert warmup.run_mixed_prefill_decode_warmup(*hooks, 48, prompt_logprobs=1)
        return finish(worker)

    with mock.patch.object(CPUWorker, "compile_or_warm_up_model", warm_up):
        yield


@pytest.fixture(scope="session")
def llm():
    options = {
        "dtype": "float32",
        "max_num_seqs": SLOTS,
        "max_num_batched_tokens": 48,
        "max_model_len": 160,
        "block_size": 16,
        "num_gpu_blocks_override": 13,
    }
    in_process = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    with (
        warmed_up_like_a_gpu(),
        noting_calls(),
        start_engine(tiny.TINY, in_process, **options) as engine,
    ):
        yield engine


@pytest.fixture(scope="session")
def core(llm):
    return llm.llm_engine.engine_core.engine_core


@pytest.fixture(scope="session")
def state(core):
    return core.model_executor.driver_worker.worker.speech_state


@pytest.fixture(scope="session")
def oracle():
    return Oracle(tiny.TINY)


@pytest.fixture(scope="session")
def clips(llm):
    """Of one length, which is no whole number of patches and more than a cache block."""
    return {
        voice: record_clip(llm, f"({voice} voice)blue yellow purple forest monkey")
        for voice in ("low", "high")
    }
