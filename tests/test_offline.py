"""`narrate`, on a real engine that cuts pieces of at most 8 words, and has 128 positions."""

import numpy as np
import pytest

import vllm_voxtalker
from tests.audio.clips import tone
from tests.support.engines import record_clip, start_engine
from tests.support.listening import WHISPER, assert_timed
from tests.support.tiny import PATCH, TINY, hear, patches_of
from vllm_voxtalker import Audio, InvalidRequestError, audio_of, make_params, make_prompt, narrate
from vllm_voxtalker.engine.front.service import OfflineEngine
from vllm_voxtalker.engine.shared.prompts import ModelClip
from vllm_voxtalker.serving.plan import Plan, seed_of
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.voices.file import Voice, VoiceInfo
from vllm_voxtalker.voices.store import VoiceStore

SENTENCES = ["Red black white six two.", "Six two red white black.", "Tiger six two red lemon."]
TEXT = " ".join(SENTENCES)
WORDS = TEXT.lower().replace(".", "").split()


@pytest.fixture(scope="module")
def own_voices(tmp_path_factory):
    return tmp_path_factory.mktemp("voices")


@pytest.fixture(scope="module")
def llm(own_voices):
    lexicon = {"kitten": "tiger", "pup": "lion"}
    settings = {"piece_words": 8, "voices_folder": str(own_voices), "lexicon": lexicon}
    settings["listener"] = WHISPER
    with start_engine(
        TINY,
        env={"VLLM_ALLOW_INSECURE_SERIALIZATION": "1"},  # for `apply_model`
        dtype="float32",
        max_num_seqs=8,
        max_model_len=128,
        additional_config={"voxtalker": settings},
    ) as engine:
        yield engine


def test_the_public_names():
    assert vllm_voxtalker.__all__ == [
        *("Audio", "InvalidRequestError", "Speech", "SynthesisError"),
        *("audio_of", "make_params", "make_prompt", "narrate", "speak_rows"),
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


def test_a_dialogue_with_markup_and_pauses(llm, own_voices):
    clip = record_clip(llm, "(low voice)Red blue.")
    VoiceStore(own_voices, 9).save(Voice(VoiceInfo(name="Ann", ref_text="Red blue."), clip))
    text = '(high voice)**Kitten** pup [pause:1.6s]<voice name="ann">[six](one) two</voice> red.'
    speech = narrate(llm, f"{text}<break time='5ms'/>", lexicon={"pup": "apple"}, seed=0)
    heard = hear(speech.samples)
    assert heard.text == "tiger apple six two red"
    assert heard.voices == ["high", "high", "low", "low", "high"]
    assert len(speech.samples) == (8 + 10 + 6 + 4) * PATCH + 240
    assert not speech.samples[8 * PATCH : 18 * PATCH].any()


def test_a_built_in_voice_needs_no_server_and_stores_nothing(llm, own_voices):
    speech = narrate(llm, '<voice name="Nova">Tiger.</voice>', seed=0)
    assert hear(speech.samples).words == ["tiger"]
    assert not (own_voices / "builtin").exists()


def test_a_stored_voice_is_cast_as_a_server_casts_it(llm, own_voices):
    clip, store = record_clip(llm, "(low voice)Red blue."), VoiceStore(own_voices, 9)
    store.save(Voice(VoiceInfo(name="guessed", ref_text="Bed.", ref_text_guessed=True), clip))
    store.save(Voice(VoiceInfo(name="tied", model="ann"), clip))
    speech = narrate(llm, '<voice name="guessed">Tiger.</voice>', seed=0)
    cloned = narrate(llm, "Tiger.", ref_audio=clip, seed=0)
    np.testing.assert_allclose(speech.samples, cloned.samples, atol=1e-3)
    with pytest.raises(InvalidRequestError, match="speaks with the LoRA 'ann'"):
        narrate(llm, '<voice name="tied">Tiger.</voice>')


def test_nothing_to_say_is_a_short_silence(llm):
    speech = narrate(llm, "😊")
    assert (speech.seconds, speech.samples.any(), speech.finish_reason) == (0.3, False, "stop")


def test_pieces_fit_beside_a_long_clip_or_are_refused(llm):
    clip = record_clip(llm, "(low voice)Red blue.", cut=PATCH * 3)  # four patches

    def lasting(patches):
        return Audio(np.tile(clip.samples, patches // 4), clip.sample_rate)

    text = "computer lemon computer tiger computer apple computer island"  # 8 tokens, 36 patches
    speech = narrate(llm, text, ref_audio=lasting(80), seed=0)
    assert (hear(speech.samples).text, speech.finish_reason) == (text, "stop")
    with pytest.raises(InvalidRequestError, match=r"too little room.* 128 positions"):
        narrate(llm, text, ref_audio=lasting(108))


def cues_of(engine, text, clip_seconds=None, **cloning):
    clips = (ModelClip(tone(clip_seconds, 16_000), 16_000),) if clip_seconds else ()
    plan = Plan(engine, SpeakerPrompt(clips, **cloning).described, 0)
    reader = Reader.of(text, ReadingOptions())
    while reader.step():
        pass
    plan.describe(reader)
    return list(iter(lambda: plan.next_cue(reader), None))


@pytest.mark.parametrize(
    ("seconds", "mode", "pieces"),
    [(None, None, 1), (18, None, 1), (22, None, 2), (11, "both", 2), (60, None, 4)],
)
def test_a_piece_and_its_clips_stay_under_30_seconds(llm, seconds, mode, pieces):
    engine = OfflineEngine(llm)
    engine.settings, engine.positions = Settings(), 8192
    engine.count_tokens = None  # with positions to spare, a plan tokenises nothing
    assert len(cues_of(engine, "red " * 27, seconds, mode=mode, transcript=mode)) == pieces


def test_a_piece_that_is_cut_again_keeps_its_words_places(llm):
    text = "**One** two three *four* five six seven eight"
    cues = cues_of(OfflineEngine(llm), text, 12.8)
    assert len(cues) > 1
    words = [word for cue in cues for word in cue.piece.words()]
    assert [text[word.start : word.end] for word in words] == text.replace("*", "").split()


@pytest.mark.parametrize(
    ("arguments", "param"),
    [
        ({"text": " "}, "input"),
        ({"text": "...", "markup": False}, "input"),
        ({"text": "Red [pause:99s]"}, "input"),
        ({"text": 'Red <voice name="nobody">blue</voice>'}, "voice"),
        ({"lexicon": {"red": ""}}, "lexicon"),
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
    model.networks.stop_head.margin.data.zero_()


@pytest.mark.slow
def test_narrate_times_words_and_checks_them(llm):
    text = "Yellow monkey, purple kitten.[pause:0.64s]Blue elephant chicken forest."
    timed, checked = (
        narrate(llm, text, seed=0, **{on: True}) for on in ("word_timestamps", "verify")
    )
    assert [word.word for word in timed.words[:5]] == [
        "Yellow",
        "monkey,",
        "purple",
        "kitten.",
        "Blue",
    ]
    assert_timed([*map(vars, timed.words[:4])], [(0, 4), (4, 8), (8, 12), (12, 16)])
    assert timed.words[4].start == pytest.approx(3.2, abs=0.15) and timed.estimated is False
    (passage,) = checked.verification.passages  # the test checkpoint has no elephant
    assert (passage.takes, passage.doubts[0].word) == (3, "elephant")
    assert checked.words is None and timed.verification is None


def test_a_runaway_gets_three_takes(llm, monkeypatch):
    """This spoils the engine, so it comes last."""
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    llm.apply_model(_never_stop)
    before = llm.request_counter.counter
    speech = narrate(llm, "red")
    assert llm.request_counter.counter - before == 3
    assert (len(speech.samples), speech.finish_reason) == (16 * PATCH, "length")
