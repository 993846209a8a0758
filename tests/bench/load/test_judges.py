"""The template judge on the test checkpoint's own speech, and Whisper's arithmetic."""

import numpy as np
import pytest

from tests.support.tiny import PATCH, TEMPLATES, TINY
from vllm_voxtalker.bench import sentences
from vllm_voxtalker.bench.load.judges import TemplateJudge, Wanted, WhisperJudge
from vllm_voxtalker.bench.sentences import language_of
from vllm_voxtalker.bench.weights.oracle import Oracle
from vllm_voxtalker.bench.word_errors import count_errors

JUDGE = TemplateJudge(TEMPLATES)
WANTED = Wanted("red monkey blue", "low")


@pytest.fixture(scope="module")
def clips():
    oracle = Oracle(TINY)
    texts = "(low voice)red monkey blue", "(low voice)red tiger blue", "(high voice)red monkey blue"
    return [oracle.say(text, 0).samples for text in texts]


def test_the_right_clip_has_no_fault(clips):
    assert JUDGE.find_fault(clips[0], WANTED) is None


def test_a_neighbours_clip_of_the_same_length_is_a_fault(clips):
    assert len(clips[0]) == len(clips[1]) == len(clips[2])
    assert JUDGE.find_fault(clips[1], WANTED) == "says 'red tiger blue'"
    assert JUDGE.find_fault(clips[2], WANTED) == "is in the voices high, high, high"


DAMAGE = {
    "empty": lambda own, other: own[:0],
    "one sample short": lambda own, other: own[:-1],
    "one patch short": lambda own, other: own[:-PATCH],
    "silence added": lambda own, other: np.pad(own, (0, PATCH)),
    "a patch doubled": lambda own, other: np.concatenate([own[:PATCH], own]),
    "silent": lambda own, other: 0 * own,
    "words out of order": lambda own, other: np.roll(own, 4 * PATCH),
    "a neighbour's word": lambda own, other: np.concatenate([own[: 3 * PATCH], other[3 * PATCH :]]),
    "a neighbour's patch": lambda own, other: np.where(
        np.arange(len(own)) // PATCH == 4, other, own
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_clip_is_a_fault(clips, damage):
    assert JUDGE.find_fault(DAMAGE[damage](clips[0], clips[1]), WANTED)


@pytest.mark.parametrize(
    ("text", "transcript", "errors"),
    [
        ("Don't stop, please.", " don’t STOP please", 0),
        ("a b c d", "a x c", 2),
        ("a b", "a b b b", 2),
        ("a b c", "", 3),
        ("你好，世界。", "你好 世介", 1),
    ],
)
def test_errors_are_counted_in_words_or_chinese_characters(text, transcript, errors):
    assert count_errors(text, transcript) == errors


def test_the_whisper_judge_refuses_a_wrong_length_without_listening():
    judge, wanted = WhisperJudge("never loaded", "cpu", ()), Wanted("a", "low", 10 * PATCH)
    assert "no whole number" in judge.find_fault(np.zeros(10 * PATCH - 1), wanted)
    assert judge.find_fault(np.zeros(5 * PATCH), wanted) == "is 0.50 times as long as alone"


def test_the_built_in_sentences_fill_32_clients_in_each_language():
    found = sentences.read(sentences.BUILT_IN)
    assert {language_of(texts[0]): len(set(texts)) >= 32 for texts in found.values()} == {
        "en": True,
        "zh": True,
    }
