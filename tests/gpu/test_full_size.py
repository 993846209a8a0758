"""The full-size random checkpoint against `voxcpm`, step by step.

Rounding flips the quantiser's levels, so two free-running takes soon part ways. Instead the
reference is fed this engine's patches, and predicts each next one from the same past.
"""

from functools import partial

import numpy as np
import pytest
import torch
from vllm.lora.request import LoRARequest

from benchmarks import other_cards
from benchmarks.random_adapter import write_adapter
from tests.support.device import relative_error
from tests.support.engines import latents_of, start_engine
from tests.support.lora import adapt
from tests.support.oracle import Oracle
from vllm_voxtalker import Audio, audio_of, make_params, make_prompt
from vllm_voxtalker.engine.compat import INT8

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


# The bound is on this engine's error over that of the reference's own bfloat16.
@pytest.mark.parametrize(
    ("modes", "bound"),
    [
        *((modes, 1.1) for modes in ("bf16", "lora", "other-cards", "other-cards lora")),
        *((modes, 2) for modes in ("int8", "int8 lora")),
        ("fp8", 10),
        ("cutoff", 20),
    ],
)
def test_each_step_agrees_with_the_reference(checkpoint, tmp_path, modes, bound):
    if modes == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8")
    prompts = [make_prompt(TEXT, **ours) for ours, _ in CASES]
    others = [f"{index} {TEXT}" for index in range(126)]
    params = make_params(seed=5, max_new_tokens=PATCHES)
    options = {"max_num_seqs": 128, "kv_cache_memory_bytes": 2**30, "jit_monitor_mode": "error"}
    options["quantization"] = {"fp8": "fp8", "int8": INT8}.get(modes.split()[0])
    if "other-cards" in modes:
        options |= other_cards.OPTIONS
    if modes == "cutoff":
        options["additional_config"] = {"voxtalker": {"cfg_cutoff_ratio": 0.5}}
    own = other = None
    if "lora" in modes:
        options |= {"enable_lora": True, "max_loras": 2}
        other, own = (
            LoRARequest(name, i, str(write_adapter(tmp_path / name, checkpoint, i)))
            for i, name in enumerate(("other", "own"), 1)
        )
    with start_engine(checkpoint, {"VLLM_GPU_SYNC_CHECK": "error"}, **options) as llm:
        for adapter in filter(None, (other, own)):
            llm.llm_engine.add_lora(adapter)
        generate = partial(llm.generate, sampling_params=params, use_tqdm=False)
        alone = [generate(prompt, lora_request=own)[0] for prompt in prompts]
        mix = [None, other, own] * 42 + [own] * len(prompts)
        crowded = generate([*others, *prompts], lora_request=mix)[-len(prompts) :]

    torch.backends.cudnn.allow_tf32 = False
    oracles = [Oracle(checkpoint, dtype, "cuda") for dtype in ("float32", "bfloat16")]
    if own:
        oracles = [adapt(oracle, tmp_path / "own") for oracle in oracles]
    for output, (_, theirs) in zip([*alone, *crowded], 2 * CASES, strict=True):
        latents = latents_of(output)
        exact, rounded = (oracle.say(TEXT, 5, forced=latents, **theirs) for oracle in oracles)
        error, usual = (relative_error(x, exact.latents) for x in (latents, rounded.latents))
        audio_error = relative_error(audio_of(output).samples, exact.samples)
        print(
            f"{modes}: latents are {error:.3g} from the reference's fp32 and "
            f"{relative_error(latents, rounded.latents):.3g} from its bf16, which are {usual:.3g} "
            f"apart; audio {audio_error:.2g}"
        )
        assert output.prompt_token_ids == exact.ids
        assert error < bound * usual
        assert audio_error < 0.01
