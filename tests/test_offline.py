"""`narrate`, on a real engine that cuts pieces of at most 8 words."""

import numpy as np
import pytest

import vllm_voxtalker
from tests.support.engines import record_clip, start_engine
from tests.support.tiny import PATCH, TINY, hear, patches_of
from vllm_voxtalker import InvalidRequestError, audio_of, make_params, make_prompt, narrate
from vllm_voxtalker.speech.plan import seed_of

SENTENCES = ["Red black white six two.", "Six two red white black.", "Tiger six two red lemon."]
TEXT = " ".join(SENTENCES)
WORDS = TEXT.lower().replace(".", "").split()


@pytest.fixture(scope="module")
def llm():
    with start_engine(
        TINY,
        env={"VLLM_ALLOW_INSECURE_SERIALIZATION": "1"},  # for `apply_model`
        dtype="float32",
        max_num_seqs=8,
        additional_config={"voxtalker": {"piece_words": 8}},
    ) as engine:
        yield engine


def test_the_public_names():
    assert vllm_voxtalker.__all__ == [
        *("Audio", "InvalidRequestError", "Speech", "SynthesisError"),
        *("audio_of", "make_params", "make_prompt", "narrate"),
    ]


def test_a_description_holds_for_the_whole_text(llm):
    speech = narrate(llm, f"\ufeff(high voice){TEXT}\r\n", seed=0)
    assert hear(speech.samples, speech.sample_rate) == (WORDS, ["high"] * 15)
    assert (len(speech.samples), speech.finish_reason) == (patches_of(TEXT) * PATCH, "stop")


def test_every_piece_clones_the_clip(llm):
    clip = record_clip(llm, "(low voice)Red blue.")
    speech = narrate(llm, TEXT, ref_audio=clip, ref_text="Red blue.", seed=0)
    assert hear(speech.samples) == (WORDS, ["low"] * 15)


def test_a_transcript_with_no_words_is_ignored(llm):
    clip = record_clip(llm, "(low voice)Red blue.")
    dots, none = (narrate(llm, "Red.", ref_audio=clip, ref_text=t, seed=0) for t in ("...", None))
    np.testing.assert_allclose(dots.samples, none.samples, atol=1e-4)


def test_with_no_clip_the_opening_is_the_clip(llm):
    def say(prompt, seed):
        return audio_of(llm.generate(prompt, make_params(seed=seed), use_tqdm=False)[0])

    speech = narrate(llm, " ".join(SENTENCES[:2]), seed=5)
    opening = say(SENTENCES[0], speech.seed)
    second = say(make_prompt(SENTENCES[1], ref_audio=opening), seed_of(speech.seed, 1, 0))
    expected = np.concatenate([opening.samples, second.samples])
    np.testing.assert_allclose(speech.samples, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "param"),
    [
        ({"text": "..."}, "input"),
        ({"seed": 1.5}, "seed"),
        ({"cfg_value": float("nan")}, "cfg_value"),
        ({"ref_text": "Red."}, "ref_text"),
    ],
)
def test_bad_arguments(llm, arguments, param):
    with pytest.raises(InvalidRequestError) as raised:
        narrate(llm, **{"text": "Red."} | arguments)
    assert raised.value.param == param


def test_a_refused_prompt_leaves_no_earlier_one_queued(llm):
    with pytest.raises(InvalidRequestError):
        llm.generate(["Red.", " "])
    assert not llm.llm_engine.has_unfinished_requests()


def _never_stop(model):
    model.networks.stop_head._margin.data.zero_()


def test_a_runaway_gets_three_takes(llm, monkeypatch):
    """This spoils the engine, so it comes last."""
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    llm.apply_model(_never_stop)
    before = llm.request_counter.counter
    speech = narrate(llm, "red")
    assert llm.request_counter.counter - before == 3
    assert (len(speech.samples), speech.finish_reason) == (16 * PATCH, "length")
