"""The tiny checkpoint in bfloat16, in each way that the GPU can run a step."""

import random
from itertools import cycle, islice

import pytest

from benchmarks import other_cards
from tests.support import tiny
from tests.support.device import relative_error
from tests.support.engines import latents_of, record_clip, start_engine
from vllm_voxtalker import audio_of, make_params, make_prompt
from vllm_voxtalker.engine.compat import INT8

pytestmark = pytest.mark.gpu

MODES = {
    "graphs": {},
    "flash-attention": {"attention_backend": "FLASH_ATTN"},
    # vLLM leaves some variants of this kernel to be compiled at first use.
    "triton-attention": {"attention_backend": "TRITON_ATTN", "jit_monitor_mode": "warn"},
    "other-cards": other_cards.OPTIONS,
    "int8": {"quantization": INT8},
    "other-cards-int8": other_cards.OPTIONS | {"quantization": INT8},
    "float32": {"dtype": "float32"},
    "eager": {"enforce_eager": True},
}
# Few slots, a small step and a small cache: arrivals, chunked prefills and preemptions all mix.
CROWDED = {
    "max_num_seqs": 40,
    "max_num_batched_tokens": 96,
    "max_model_len": 256,
    "block_size": 16,
    "num_gpu_blocks_override": 70,
    "disable_log_stats": False,
}
# A host sync in a step, or a kernel compiled while serving, kills the engine.
STRICT = {"VLLM_GPU_SYNC_CHECK": "error"}


def requests(llm, count):
    """Prompts in every mode, each with its words and its voice."""
    rng = random.Random(0)
    clips = {voice: record_clip(llm, f"({voice} voice)red blue green") for voice in tiny.VOICES}
    for index in range(count):
        text = " ".join(rng.choices(tiny.vocabulary(), k=rng.randint(2, 9)))
        voice, mode = (
            tiny.VOICES[index % 3],
            rng.choice([None, "reference", "continuation", "both"]),
        )
        if mode is None:
            yield make_prompt(f"({voice} voice){text}"), text, voice
        else:
            cloning = {"ref_audio": clips[voice], "ref_text": "red blue green ", "clone_mode": mode}
            yield make_prompt(text, **cloning), text, voice


@pytest.mark.parametrize("mode", MODES)
def test_every_request_of_a_crowd_says_its_own_words(mode):
    options = CROWDED | {"jit_monitor_mode": "error"} | MODES[mode]
    with start_engine(tiny.TINY, STRICT, **options) as llm:
        prompts, texts, voices = zip(*requests(llm, 120), strict=True)
        solves = cycle([(10, "euler"), (8, "ab2"), (6, "euler"), (14, "euler"), (10, "ab2")])
        params = [
            make_params(seed=seed, inference_timesteps=steps, solver=solver)
            for seed, (steps, solver) in enumerate(islice(solves, 120))
        ]
        outputs = llm.generate(list(prompts), params, use_tqdm=False)
        counters = {m.name: m.value for m in llm.get_metrics() if hasattr(m, "value")}

    faults = []
    for output, text, voice in zip(outputs, texts, voices, strict=True):
        samples = audio_of(output).samples
        heard = tiny.hear(samples)
        got = heard.text, set(heard.voices), len(samples) / tiny.PATCH
        if got != (text, {voice}, tiny.patches_of(text)):
            faults.append((output.request_id, text, voice, got))
    assert not faults, f"{len(faults)} requests are wrong, such as {faults[:3]}"
    assert counters["vllm:num_preemptions"] > 0


def test_eager_mode_gives_the_same_speech():
    takes = []
    for mode in ("graphs", "eager"):
        with start_engine(tiny.TINY, **CROWDED | MODES[mode]) as llm:
            (output,) = llm.generate("hello purple world", make_params(seed=3), use_tqdm=False)
            takes.append((latents_of(output), audio_of(output).samples))
    (graph_latents, graph_samples), (eager_latents, eager_samples) = takes
    errors = (
        relative_error(eager_latents, graph_latents),
        relative_error(eager_samples, graph_samples),
    )
    print(f"eager against graphs: latents {errors[0]:.2g}, audio {errors[1]:.2g}")
    assert max(errors) < 0.02
