from tests.engine.front.test_refusals import SOUND
from vllm_voxtalker import make_prompt


def test_a_salt_keeps_encoded_clips_apart(llm):
    prompt = make_prompt("red", ref_audio=SOUND)
    rendered = llm.renderer.render_cmpl([prompt | {"cache_salt": salt} for salt in (None, *"aab")])
    unsalted, first, again, other = (tuple(one["mm_hashes"]["audio"]) for one in rendered)
    assert first == again
    assert len({unsalted, first, other}) == 3
