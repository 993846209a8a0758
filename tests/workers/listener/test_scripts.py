"""Scripts that take Whisper many tokens. No speech in them is at hand, so tones stand in for it."""

from functools import partial

import numpy as np
import pytest

from tests.audio.clips import tone
from vllm_voxtalker import Audio
from vllm_voxtalker.workers.listener.heard import FaultAt
from vllm_voxtalker.workers.listener.whisper import RATE

GREETINGS = ["ສະບາຍດີ", "မင်္ဂလာပါ", "សួស្តី"]
HINDI = "आज सुबह बाज़ार में बहुत भीड़ थी, इसलिए हम जल्दी घर लौट आए।"


def bursts(count, seconds=0.8):
    """Each with a pause of 0.2 s after it."""
    return Audio(np.tile(np.pad(tone(seconds, RATE), (0, RATE // 5)), count), RATE)


@pytest.fixture
def dictate(recogniser, monkeypatch):
    """Leaves Whisper's own decoding loop no choice but to write a text."""

    def dictate(text):
        model, tokenizer = recogniser._whisper.model, recogniser._whisper.processor.tokenizer
        ids = iter(tokenizer.encode(text, add_special_tokens=False))
        options = {
            "prefix_allowed_tokens_fn": lambda *_: [next(ids, tokenizer.eos_token_id)],
            "suppress_tokens": [],
        }
        monkeypatch.setattr(model, "generate", partial(model.generate, **options))
        return ids

    return dictate


@pytest.mark.parametrize("word", GREETINGS)
@pytest.mark.parametrize("count", [2, 14])  # within a window's tokens, and past them
def test_an_illegible_script_is_unchecked_unless_its_take_is_silent(recogniser, word, count):
    silence = Audio(np.zeros(count * RATE, np.float32), RATE)
    said, silent = recogniser.hear([(audio, [word] * count) for audio in (bursts(count), silence)])
    assert said.doubts == [FaultAt("unchecked", 0)]
    assert [span.start for span in said.times] == pytest.approx(range(count), abs=0.05)
    assert silent.doubts == [FaultAt("missing", at) for at in range(count)]


def test_a_transcript_of_over_14_tokens_a_second_is_whole(recogniser, dictate):
    dictate(HINDI)
    assert recogniser._whisper.transcribe(bursts(2), "hi") == HINDI


def test_a_transcript_that_loops_is_stopped(recogniser, dictate):
    unwritten = dictate(" la" * 400)
    assert recogniser._whisper.transcribe(bursts(1), "en").split() == ["la"] * 24
    assert len(list(unwritten)) > 300


def test_a_dense_text_is_heard_in_parts_or_else_unchecked(recogniser, monkeypatch):
    audio, words = bursts(4, 3.8), HINDI.split() * 4
    assert recogniser.prepare(audio, words) is None

    def transcribe(part):
        return " ".join([HINDI] * round(part.seconds / 4))

    monkeypatch.setattr(recogniser._whisper, "transcribe", transcribe)
    (hearing,) = recogniser.hear([(audio, words)])
    assert hearing.is_checked and hearing.score > -100
    assert hearing.times[len(words) // 2].start == pytest.approx(8, abs=0.1)
    assert [*recogniser.in_steps(audio, None)][-1].split() == words

    monkeypatch.setattr(recogniser._whisper, "transcribe", lambda part: "in another script")
    assert recogniser.hear([(audio, words)])[0].doubts == [FaultAt("unchecked", 0)]
