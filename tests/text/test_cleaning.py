import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import (
    Cleaner,
    check_has_speech,
    clean_text,
    split_description,
    unbracket,
)

MESSY = st.text("ae .\r\n\t\f\xa0\u200b\u200d\u0301\u0323\x00\x1c\u2028क\u1100\u1161", max_size=12)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\ufeffHello\tworld. ", "Hello world."),
        ("one\r\ntwo\rthree\nfour", "one two three four"),
        ("one\r\n \t\r\n\r\ntwo\u2029three", "one\n\ntwo\n\nthree"),
        ("one\xa0two\u202f\u3000three", "one two three"),
        ("com\u200bpu\xadter \u200b\u2060 \u202eta\u200dble\u202c", "computer table"),
        ("a\x00b\x1b\x7f \ud83d c\ufffd", "ab c"),
        (unicodedata.normalize("NFD", "Tiếng Việt 한국어"), "Tiếng Việt 한국어"),
        ("e\u200b\u0301", "é"),
    ],
)
def test_typed_text_becomes_clean_text(typed, clean):
    assert clean_text(typed) == clean


@pytest.mark.parametrize(
    "text", ["می\u200cخواهم", "क्\u200dष", "你好，世界！（好）", "5 m²", "<|audio_start|>"]
)
def test_clean_text_is_left_alone(text):
    assert clean_text(text) == text


def test_endless_accents_are_cut_short():
    assert len(clean_text("x" + "\u0301\u0323" * 5000)) == 31


@settings(max_examples=300, deadline=None, derandomize=True)
@given(MESSY, MESSY)
def test_cleaning_in_two_parts_equals_cleaning_once(first, second):
    cleaner = Cleaner()
    clean = cleaner.feed(first, is_last=False).text + cleaner.feed(second, is_last=True).text
    assert clean == Cleaner().feed(first + second, is_last=True).text
    assert clean.split() == clean_text(first + second).split()


@pytest.mark.parametrize("text", ["", " \n", "...", "。！", "()", "🙂", "_ * _", "\u0301"])
def test_nothing_to_say(text):
    with pytest.raises(InvalidRequestError, match="nothing to say") as refusal:
        check_has_speech(text)
    assert refusal.value.param == "input"


@pytest.mark.parametrize(
    ("text", "description", "rest"),
    [
        ("(low voice)Hello.", "low voice", "Hello."),
        ("(calm (not sad). Slow)\n\n7 (or so)", "calm (not sad). Slow", "7 (or so)"),
        ("（温柔的女声）你好。", "温柔的女声", "你好。"),
        ("(男）你好。", "男", "你好。"),
    ],
)
def test_description_is_split_off(text, description, rest):
    assert split_description(text) == (description, rest)


@pytest.mark.parametrize(
    "text",
    [
        *("Hello (low voice) there.", "(An aside.)", "(An aside).", "(Never closed", "()Hello"),
        *("(1) First.", "(b) Second.", "(iv) Fourth.", "（三）第三", "(555) 123 4567"),
    ],
)
def test_other_brackets_are_text(text):
    assert split_description(text) == (None, text)


def test_opening_aside_loses_its_brackets():
    assert unbracket("((See above.))Then go.") == "See above. Then go."
    assert unbracket("(1) Pay the fee(in cash)") == "1 Pay the fee(in cash)"
    assert unbracket("(1) Compute (a+b)*(c-d) and f(x).") == "1 Compute (a+b)*(c-d) and f(x)."
    assert unbracket("(Never closed") == "Never closed"
    assert unbracket("Go (now).") == "Go (now)."
