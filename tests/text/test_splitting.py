import math
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.text.samples import SENTENCES, count_words, repeated
from vllm_voxtalker.text import splitting
from vllm_voxtalker.text.cuts.weighing import weigh_stretch
from vllm_voxtalker.text.splitting import split_text


def split(text, max_words=12):
    return list(split_text(text, max_words))


@pytest.mark.parametrize(
    "text", ["Hi", "a" * 63, "One. Two, three! " * 3 + "Four five six.", "(a) <|audio_start|>"]
)
def test_text_within_the_limit_is_unchanged(text):
    assert split(text) == [text]


@pytest.mark.parametrize("language", SENTENCES)
def test_pieces_are_whole_sentences(language):
    sentence = SENTENCES[language]
    # The limit falls late in the second sentence, past any false end inside it.
    limit = math.ceil(2 * count_words(sentence)) - 1
    assert split(repeated(language, 4), limit) == [sentence] * 4


def test_sentences_are_packed():
    assert split("One two three four five. " * 3 + "Six seven eight nine.") == [
        "One two three four five. One two three four five.",
        "One two three four five. Six seven eight nine.",
    ]


def test_long_sentence_is_cut_at_a_comma():
    first, second = "one two three four five six seven,", "one two three four five six seven."
    assert split(f"{first} {second}") == [first, second]


def test_last_word_is_not_left_alone():
    assert [len(piece.split()) for piece in split("word " * 12 + "end.")] == [9, 4]


def test_blank_line_ends_a_piece_unless_that_leaves_it_tiny():
    text = "Title\n\n" + "-" * 40 + "\n\nOne two three four\n\nFive six seven eight\n\nEnd"
    assert split(text, 45) == [f"Title {'-' * 40} One two three four", "Five six seven eight End"]


@pytest.mark.parametrize(
    "unit", ["word ", "a", "7", "一二三", "すしー", "เมื่อวานนี้", "ស្រឡាញ់", "မင်္ဂလာ", "क्षि", "한"]
)
@pytest.mark.parametrize("max_words", [12, 45])
def test_text_with_no_punctuation(unit, max_words):
    text = (unit * 700).strip()
    pieces = split(text, max_words)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    for piece in pieces:
        assert 4 <= count_words(piece) <= max_words
        assert not unicodedata.category(piece[0]).startswith("M")
        assert piece[-1] not in "เ\u17d2\u1039"


def test_endless_punctuation_is_bounded_and_not_spoken():
    pieces = split("Hello" + "!" * 3000 + " world")
    assert [piece.strip("! ") for piece in pieces] == ["Hello", "world"]
    assert max(map(count_words, pieces)) <= 12


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            ["red ", "two. ", "Dr. ", "six, ", "end\n\n", "wow!” ", "一二三。", "四五"]
        ),
        min_size=8,
        max_size=70,
    ),
    st.sampled_from([12, 20, 45]),
)
@example(["一二三。一二三。red red red 一二三。red 一二三。一二三。"], 12)
@example(["四五一二三。四五red red 一二三。一二三。end\n\nred red Dr."], 12)
def test_nothing_is_lost_and_no_piece_is_long_or_tiny(words, max_words):
    text = "".join(words).strip()
    pieces = split(text, max_words)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(4 <= count_words(piece) <= max_words for piece in pieces)


def test_first_piece_reads_only_the_opening(monkeypatch):
    read = []

    def spy(*arguments):
        read.append(weigh_stretch(*arguments))
        return read[-1]

    monkeypatch.setattr(splitting, "weigh_stretch", spy)
    assert next(split_text(repeated("English", 2500), 45)).startswith("Then Dr. Smith")
    assert sum(len(stretch.text) for stretch in read) < 500
