from tests.text.scripts import parts_of
from vllm_voxtalker.text.words import split_words


def test_a_piece_and_a_transcript_have_the_same_words():
    text = "Say {HH AY1}, “你好。” it's well-known"
    (piece,) = parts_of(text)
    words = ["Say", "{HH AY1},", "“你", "好。”", "it's", "well-known"]
    assert [word.text for word in piece.words()] == words
    assert [word.strip() for word in split_words(text)] == words


def test_words_keep_their_spaces_and_lone_punctuation():
    assert split_words("— Oui ! 5 % 好") == [" Oui !", " 5", " %", " 好"]
