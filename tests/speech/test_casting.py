import numpy as np
import pytest

from tests.audio.clips import tone
from vllm_voxtalker import Audio, InvalidRequestError, make_prompt
from vllm_voxtalker.speech.casting import Casting, as_model_clip, lead_in, seed_of


def test_make_prompt_cleans_its_text():
    assert make_prompt("\ufeffcafe\u0301\u00a0no\u200bir\r\n") == {"prompt": "café noir"}
    with pytest.raises(InvalidRequestError, match="nothing to say"):
        make_prompt("?!")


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
    assert Casting().prompt("(He left.) She stayed.") == {"prompt": "He left. She stayed."}
    described = Casting().described("calm").described("low (very) voice")
    assert described.prompt("(He left.)") == {"prompt": "(calm, low very voice)He left."}


def test_an_anchor_is_short_and_never_silent():
    (clip,) = Casting().anchored([Audio(tone(7), 48_000)] * 2, 16_000).clips
    assert (clip.sample_rate, clip.seconds) == (16_000, 10)
    assert Casting().anchored([Audio(np.zeros(48_000, np.float32), 48_000)], 16_000).clips == ()


@pytest.mark.parametrize("rate", [11_025, 22_050, 44_100, 88_200])
def test_a_clip_of_the_greatest_length_survives_resampling(rate):
    assert as_model_clip(Audio(tone(60, rate), rate), 16_000).seconds == 60


@pytest.mark.parametrize("seed", [-(2**63), 0, 2**63 - 1])
def test_every_take_has_its_own_valid_seed(seed):
    seeds = {seed_of(seed, piece, take) for piece in range(10) for take in range(3)}
    assert len(seeds) == 30
    assert all(0 <= derived < 2**63 for derived in seeds)
