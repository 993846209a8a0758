"""Live text that is cut or hurried before its end."""

import random
import re

import pytest

from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.reading import Haste, Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece

LEXICON = Lexicon({"Sure thing": "Of course", "WHO": "W H O"})


def pieces(reader):
    return [part for part in reader.read(lambda voice: 30) if isinstance(part, Piece)]


def said(reader):
    return [piece.text for piece in pieces(reader)]


@pytest.mark.parametrize("options", [ReadingOptions(), ReadingOptions(lexicon=LEXICON)])
@pytest.mark.parametrize(
    ("text", "haste", "now", "rest"),
    [
        ("Sure.", Haste.SENTENCES, ["Sure."], []),
        ("It is on its way!", Haste.SENTENCES, ["It is on its way!"], []),
        ("Sure! Let me che", Haste.SENTENCES, ["Sure!"], ["Let me che"]),
        ("**Sure.** Let", Haste.SENTENCES, ["Sure."], ["Let"]),
        ("好的。", Haste.SENTENCES, ["好的。"], []),
        ("I will look it up.", Haste.SENTENCES, ["I will look it up."], []),
        ("I will look it up. Okay.", Haste.SENTENCES, ["I will look it up. Okay."], []),
        ("Ask Dr.", Haste.SENTENCES, [], ["Ask Dr."]),
        ("It is up by 3.", Haste.SENTENCES, [], ["It is up by 3."]),
        ("Well, let me che", Haste.WORDS, ["Well,"], ["let me che"]),
        ("Now let me che", Haste.WORDS, ["Now let me"], ["che"]),
        ("Let me check", Haste.ALL, ["Let me check"], []),
        ('Wait <break time="1', Haste.ALL, ["Wait"], None),
    ],
)
def test_what_haste_takes(options, text, haste, now, rest):
    reader = Reader(options, "sentence")
    reader.feed(text)
    assert said(reader) == []
    reader.hurry(haste)
    assert said(reader) == now
    if rest is not None:
        reader.flush()
        assert said(reader) == rest


@pytest.mark.parametrize("granularity", ["none", "sentence"])
def test_a_cut_keeps_the_voice_and_what_is_hidden(granularity):
    reader, heard = Reader(ReadingOptions(), granularity), []
    for text in ("<think>not th", "is</thi", 'nk><voice name="ash">Yes', ", blue</voice> no"):
        reader.feed(text)
        reader.cut()
    reader.flush()
    for _ in range(4):
        heard.append([(piece.text, piece.voice) for piece in pieces(reader)])
        assert reader.is_at_cut
        reader.is_at_cut = False
    assert heard == [[], [], [("Yes", "ash")], [("blue", "ash"), ("no", None)]]
    assert not pieces(reader)
    assert (reader.is_finished, reader.pending) == (True, 0)


def test_a_space_that_was_left_out_moves_no_word():
    reader = Reader(ReadingOptions(), "sentence")
    for text in ("Yes.", "It is here."):
        reader.feed(text)
        reader.separate()
    (piece,) = pieces(reader)
    assert piece.words() == [("Yes.", 0, 4), ("It", 4, 6), ("is", 7, 9), ("here.", 10, 15)]


@pytest.mark.parametrize("seed", range(40))
def test_no_haste_or_cut_loses_or_repeats_a_letter(seed):
    rng = random.Random(seed)
    joints = [" "] * 8 + [", ", ". ", "! ", ".\n\n", "\n- ", " [pause:1s] ", "。"]
    words = ["red", "Blue", "a", "42", "Dr", "好的", "élan"]
    parts = [rng.choice(each) for _ in range(60) for each in (words, joints)]
    reader, heard = Reader(ReadingOptions(markup=True), rng.choice(["sentence", "clause"])), []
    for part in parts:
        reader.feed(part)
        if rng.random() < 0.1:
            reader.cut()
        heard += said(reader)
        reader.is_at_cut = False
        if rng.random() < 0.2:
            reader.hurry(rng.choice(list(Haste)))
            heard += said(reader)
    reader.flush()
    heard += said(reader)
    written = "".join(parts).replace("pause:1s", "")
    assert re.findall(r"\w", "".join(heard)) == re.findall(r"\w", written)
    assert (reader.is_finished, reader.pending) == (True, 0)
