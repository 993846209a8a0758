import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.text.samples import SENTENCES, count_words, repeated
from vllm_voxtalker.text.live_splitting import LiveSplitter

TOKENS = [
    *("red ", "Two", " la ", "Dr", "3", "一二三四", "と", "วันนี้ ", "e\u0301", "\u1100\u1161"),
    *(". ", ".", ",", "?", "。", "…", '"', "”", "“", " »", "«", "(", ")", " ", "\r\n", "\u200b"),
]


def run(fragments, granularity="sentence", max_words=12):
    splitter = LiveSplitter(granularity, max_words)
    early = [piece for fragment in fragments for piece in splitter.feed(fragment)]
    return early, splitter.flush(), splitter.description


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_arrive_one_by_one(language):
    early, rest, _ = run(repeated(language, 3), max_words=45)
    assert (early, rest) == ([SENTENCES[language]] * 2, [SENTENCES[language]])


def test_sentence_is_finished_by_the_space_after_it():
    splitter = LiveSplitter("sentence", 45)
    assert splitter.feed("The car is very red.") == []
    assert splitter.feed(" ") == ["The car is very red."]
    assert splitter.pending == 0


@pytest.mark.parametrize(
    ("granularity", "early", "rest"),
    [
        ("none", [], ["Hi. One two three, four five six seven. Bye."]),
        ("sentence", ["Hi. One two three, four five six seven."], ["Bye."]),
        ("clause", ["Hi. One two three,", "four five six seven."], ["Bye."]),
    ],
)
def test_granularity(granularity, early, rest):
    text = "(A calm, low and steady voice. Slow.) Hi. One two three, four five six seven. Bye."
    assert run(text, granularity) == (early, rest, "A calm, low and steady voice. Slow.")


def test_quotation_keeps_its_speaker():
    early, _, _ = run('"Is that really you?" she asked. Then')
    assert early == ['"Is that really you?" she asked.']


@pytest.mark.parametrize("opening", ["", "("])
def test_text_with_no_stops_does_not_pile_up(opening):
    splitter = LiveSplitter("sentence", 12)
    pieces = splitter.feed(opening) + [p for _ in range(400) for p in splitter.feed("word ")]
    assert splitter.pending < 200
    assert {len(piece.split()) for piece in pieces} == {12}


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(TOKENS), min_size=20, max_size=90).map("".join),
    st.sampled_from(["sentence", "clause"]),
    st.integers(2, 9),
)
def test_fragmentation_changes_nothing(text, granularity, step):
    whole = run([text], granularity)
    assert run(text, granularity) == whole
    assert run([text[at : at + step] for at in range(0, len(text), step)], granularity) == whole
    early, rest, _ = whole
    assert all(count_words(piece) >= 4 for piece in early)
    assert all(count_words(piece) <= 12 for piece in early + rest)
