import numpy as np
import pytest

from tests.audio.clips import tone
from vllm_voxtalker import Audio, InvalidRequestError, make_prompt
from vllm_voxtalker.engine.shared.prompts import as_model_clip, read_cloning
from vllm_voxtalker.serving.plan import seed_of
from vllm_voxtalker.serving.speaker_prompt import (
    LoadedVoice,
    SpeakerPrompt,
    lead_in,
    speaker_prompt_for,
)
from vllm_voxtalker.serving.speakers import anchor_from
from vllm_voxtalker.voices.file import ClipWarning, Voice, VoiceInfo


def test_make_prompt_cleans_its_text():
    assert make_prompt("\ufeffcafe\u0301\u00a0no\u200bir\r\n") == {"prompt": "café noir"}
    with pytest.raises(InvalidRequestError, match="nothing to say"):
        make_prompt("?!")


def test_make_prompt_reads_descriptions_but_no_markup():
    prompt = make_prompt("(calm)(slow)**Red** [pause:1s]")
    assert prompt == {"prompt": "(calm, slow)**Red** [pause:1s]"}


def test_make_prompt_continues_no_clip_that_would_read_a_description_aloud():
    cloning = {"ref_audio": Audio(tone(1), 48_000), "ref_text": "Red."}
    assert read_cloning(make_prompt("Blue.", **cloning)).transcript == "Red."
    described = make_prompt("(calm)Blue.", **cloning)
    assert (described["prompt"], read_cloning(described).continued) == ("(calm)Blue.", None)
    with pytest.raises(InvalidRequestError, match="read the description aloud"):
        make_prompt("(calm)Blue.", clone_mode="both", **cloning)


@pytest.mark.parametrize("ref_text", ["...", " ", "\u200b?"])
def test_make_prompt_ignores_a_transcript_with_no_words(ref_text):
    assert make_prompt("Blue.", ref_text=ref_text) == {"prompt": "Blue."}
    prompt = make_prompt("Blue.", ref_audio=Audio(tone(1), 48_000), ref_text=ref_text)
    assert read_cloning(prompt).continued is None


@pytest.mark.parametrize(
    "doubt",
    [
        {"ref_text_guessed": True},
        {"warnings": (ClipWarning("transcript_mismatch", ""),)},
        {"warnings": (ClipWarning("no_speech", ""),)},
    ],
)
def test_a_transcript_in_doubt_selects_no_clone_mode(doubt):
    def continued(ref_text=None, clone_mode=None, **notes):
        voice = Voice(VoiceInfo(name="a", ref_text="Red.", **notes), Audio(tone(1), 48_000))
        speaker_prompt = speaker_prompt_for(
            LoadedVoice.of(voice, 16_000), ref_text, clone_mode, None
        )
        return read_cloning(speaker_prompt.for_text("Blue.")).transcript

    assert (continued(), continued(**doubt)) == ("Red.", "")
    assert (continued("Bed.", **doubt), continued(None, "both", **doubt)) == ("Bed.", "Red.")


def test_a_transcript_of_the_wrong_type_is_named():
    with pytest.raises(InvalidRequestError, match="ref_text must be a string"):
        make_prompt("Blue.", ref_audio=Audio(tone(1), 48_000), ref_text=0)


@pytest.mark.parametrize(
    ("transcript", "text", "expected"),
    [
        ("\ufeffRed\tblue.", "Green", "Red blue."),
        ("Red blue.\r\n", "Green", "Red blue. "),
        ("Red blue", "green", "Red blue "),
        ("你好", "世界", "你好"),
    ],
)
def test_a_transcript_never_fuses_with_the_text(transcript, text, expected):
    assert lead_in(transcript, text) == expected


def test_an_aside_that_opens_a_piece_is_not_a_description():
    assert SpeakerPrompt().for_text("(He left.) She stayed.") == {"prompt": "He left. She stayed."}
    described = SpeakerPrompt().described("calm").described("low (very) voice")
    assert described.for_text("(He left.)") == {"prompt": "(calm, low very voice)He left."}


def test_an_anchor_is_short_and_never_silent():
    assert anchor_from([Audio(tone(7), 48_000)] * 2).seconds == 10
    with pytest.raises(InvalidRequestError, match="silent"):
        anchor_from([Audio(np.zeros(48_000, np.float32), 48_000)])


@pytest.mark.parametrize("rate", [11_025, 22_050, 44_100, 88_200])
def test_a_clip_of_the_greatest_length_survives_resampling(rate):
    assert as_model_clip(Audio(tone(60, rate), rate), 16_000).seconds == 60


@pytest.mark.parametrize("seed", [-(2**63), 0, 2**63 - 1])
def test_every_take_has_its_own_valid_seed(seed):
    seeds = {seed_of(seed, piece, take) for piece in range(10) for take in range(3)}
    assert len(seeds) == 30
    assert all(0 <= derived < 2**63 for derived in seeds)
