"""The full-size random checkpoint against `voxcpm`, step by step.

Rounding flips the quantiser's levels, so two free-running takes soon part ways. Instead the
reference is fed this engine's patches, and predicts each next one from the same past.
"""

import numpy as np
import pytest
import torch

from benchmarks.random_checkpoint import write_checkpoint
from tests.support.device import relative_error
from tests.support.engines import latents_of, start_engine
from tests.support.oracle import Oracle
from vllm_voxtalker import Audio, audio_of, make_params, make_prompt

pytestmark = pytest.mark.gpu

PATCHES = 8
TEXT = "the quick brown fox jumps over the lazy dog"
CLIP = Audio(np.random.default_rng(0).uniform(-0.3, 0.3, 41_000).astype(np.float32), 16_000)
CASES = [
    ({}, {}),
    (
        {"ref_audio": CLIP, "ref_text": "so ", "clone_mode": "both"},
        {"reference": CLIP, "continued": CLIP, "transcript": "so "},
    ),
]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size")
    write_checkpoint(folder)
    torch.cuda.empty_cache()
    return folder


@pytest.fixture(scope="module")
def oracles(checkpoint):
    torch.backends.cudnn.allow_tf32 = False
    return [Oracle(checkpoint, dtype, "cuda") for dtype in ("float32", "bfloat16")]


# The bound is on this engine's error over that of the reference's own bfloat16.
@pytest.mark.parametrize(("quantization", "bound"), [(None, 1.1), ("fp8", 10)])
def test_each_step_agrees_with_the_reference(checkpoint, oracles, quantization, bound):
    if quantization and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
    prompts = [make_prompt(TEXT, **ours) for ours, _ in CASES]
    params = make_params(seed=5, max_new_tokens=PATCHES)
    options = {"max_num_seqs": 128, "kv_cache_memory_bytes": 2**30, "jit_monitor_mode": "error"}
    strict = {"VLLM_GPU_SYNC_CHECK": "error"}
    with start_engine(checkpoint, strict, quantization=quantization, **options) as llm:
        alone = [llm.generate(prompt, params, use_tqdm=False)[0] for prompt in prompts]
        others = [f"{index} {TEXT}" for index in range(126)]
        crowded = llm.generate([*others, *prompts], params, use_tqdm=False)[-len(prompts) :]

    for output, (_, theirs) in zip([*alone, *crowded], 2 * CASES, strict=True):
        latents = latents_of(output)
        exact, rounded = (oracle.say(TEXT, 5, forced=latents, **theirs) for oracle in oracles)
        error, usual = (relative_error(x, exact.latents) for x in (latents, rounded.latents))
        audio_error = relative_error(audio_of(output).samples, exact.samples)
        print(
            f"{quantization or 'bf16'}: latents are {error:.3g} from the reference's fp32 and "
            f"{relative_error(latents, rounded.latents):.3g} from its bf16, which are {usual:.3g} "
            f"apart; audio {audio_error:.2g}"
        )
        assert output.prompt_token_ids == exact.ids
        assert error < bound * usual
        assert audio_error < 0.01
