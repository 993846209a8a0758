"""Real engines for offline tests, and clips to clone from."""

import os
from contextlib import contextmanager
from unittest import mock

from vllm_voxtalker import Audio, audio_of, make_params


@contextmanager
def start_engine(model, env=None, **options):
    """The KV cache's size is fixed, so that several engines can share a GPU."""
    from vllm import LLM, envs

    envs.disable_envs_cache()  # an engine in this process has frozen the variables it started with
    options = {"kv_cache_memory_bytes": 2**28, "gpu_memory_utilization": 0.05} | options
    with mock.patch.dict(os.environ, env or {}):
        llm = LLM(str(model), **options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()


def record_clip(llm, text, cut=1000):
    """The model's own speech, `cut` samples short of a whole number of patches."""
    audio = audio_of(llm.generate(text, make_params(seed=0), use_tqdm=False)[0])
    return Audio(audio.samples[:-cut], audio.sample_rate)


def latents_of(output):
    from vllm_voxtalker.engine.shared.channel import read_latents

    return read_latents(output.outputs[0])
