"""In bfloat16, at the release's shapes, a built-in voice's take is the same under any load."""

import numpy as np
import pytest
from vllm.lora.request import LoRARequest

from benchmarks.random_adapter import write_adapter
from tests.support.device import relative_error
from tests.support.engines import start_engine
from vllm_voxtalker import audio_of, make_params
from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.voices.builtin import RECIPES, SAMPLE_TEXT

pytestmark = pytest.mark.gpu

PATCHES = 24  # random weights don't know when to stop


def test_a_design_is_the_same_beside_a_crowd_and_its_adapters(checkpoint, tmp_path):
    description, seed = RECIPES["alloy"]
    prompt = SpeakerPrompt().described(description).for_text(SAMPLE_TEXT)
    adapter = LoRARequest("ann", 1, str(write_adapter(tmp_path / "ann", checkpoint, 1)))
    options = {"max_num_seqs": 64, "kv_cache_memory_bytes": 2**30, "enable_lora": True}
    with start_engine(checkpoint, **options) as llm:
        llm.llm_engine.add_lora(adapter)

        def design(alone, others):
            own = build_params(SpeechArgs(max_new_tokens=PATCHES, alone=alone), seed)
            crowd = [make_params(seed=n, max_new_tokens=20 + n % 30) for n in range(others)]
            at = others // 2
            prompts = [f"{n} {SAMPLE_TEXT}" for n in range(others)]
            loras = [adapter if n % 3 == 0 else None for n in range(others)]
            for each, value in ((prompts, prompt), (crowd, own), (loras, None)):
                each.insert(at, value)
            return audio_of(llm.generate(prompts, crowd, lora_request=loras, use_tqdm=False)[at])

        idle = design(True, 0).samples
        loaded = [design(True, others).samples for others in (0, 6, 50, 150)]
        shared = design(False, 50).samples

    length = min(len(idle), len(shared))
    print(f"in shared steps, it is {relative_error(shared[:length], idle[:length]):.2g} away")
    assert [np.array_equal(samples, idle) for samples in loaded] == [True] * 4
    assert not np.array_equal(shared, idle), "the crowd must be one that changes the rounding"
