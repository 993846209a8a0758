import random
import sys

import pytest

from tests.text.pronunciation.edited import edited, edited_live
from tests.text.samples import SENTENCES
from tests.text.scripts import said
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.pronunciation import normalising
from vllm_voxtalker.text.pronunciation.figures import grammars

READINGS = {
    "I paid $12.50 for 3.": "I paid twelve dollars and fifty cents for three.",
    "£0.01, €1 or 5 €": "one penny, one euro or five euros",
    "$85k or $1.2 million": "eighty five thousand dollars or one point two million dollars",
    "$9.99/month": "nine dollars and ninety nine cents per month",
    "a $5 bill, US$40": "a five dollar bill, forty dollars",
    "Dec. 25th or 3 Sept 2001": "December twenty fifth or the third of September two thousand one",
    "in her 30s": "in her thirties",
    "$5-$10": "five to ten dollars",
    "Call 911, 24/7.": "Call nine one one, twenty four seven.",
    "#1, +1 and -0.5": "number one, plus one and minus zero point five",
    "1000 or 2,000,017": "one thousand or two million seventeen",
    "March 5 miles, or in May 3 km": "March 5 miles, or in May 3 km",
    "On March 5 people left": "On March fifth people left",
    "March 3, 1905": "March third, nineteen oh five",
    "on 21 May or 2024-03-05": "on the twenty first of May or March fifth, twenty twenty four",
    "the 1990s, 1914-18": "the nineteen nineties, nineteen fourteen to eighteen",
    "at 9:05am, 10:00 or 3 PM": "at nine oh five AM, ten o'clock or three PM",
    "the 112th and 100th": "the one hundred and twelfth and one hundredth",
    "2 1/2 cups": "two and a half cups",
    "1 kg, 5km, 2 m at 72°F": "one kilogram, five kilometers, two meters at seventy two degrees "
    "Fahrenheit",
    "10%-15%": "ten to fifteen percent",
    "(555) 010-4477": "five five five, zero one zero, four four seven seven",
    "[sigh] {EH1 N} {n 3} 4 [take-2]": "[sigh] {EH1 N} {n 3} four [take-2]",
    "Wait...5 more, or .5": "Wait...five more, or zero point five",
    "11/17/05": "November seventeenth, oh five",
    "25/12/00": "December twenty fifth, two thousand",
    "Call 555-1234, pages 3-5": "Call five five five, one two three four, pages three to five",
    "5M users in the 1984 elections": "five million users in the nineteen eighty four elections",
    "José has 3 cats in the sun.": "José has three cats in the sun.",
    "2024年3月2日下午2点05分": "二零二四年三月二日下午两点零五分",
    "第2名买了2个，花了12.5元。": "第二名买了两个，花了十二点五元。",
    "气温-5°C，涨了5-10%": "气温负五摄氏度，涨了百分之五到百分之十",
    "{ni3}有3个": "{ni3}有三个",
    "He met 李明 in 2020.": "He met 李明 in twenty twenty.",
    "我已经看了3遍The Lord of the Rings": "我已经看了三遍The Lord of the Rings",
    "We had 3. 我有3个。": "We had three. 我有三个。",
}
UNCHANGED = [
    "We sat in the sun. Dr. No & Mr. St. John met on Sat. in the US.",
    "这儿的花儿真好看，對嗎？",
    "Get v2.1.3 as mp3 from 192.168.1.1, me2@a.com or http://a.com/5/x?y=3.",
    "It took 10s for 5m users to pay R$40.",
    *("7-2=5", "2+2=4", "3-4=1", "10^6", "10⁶", "3×4", "2½", "x*.5", "我们算7-2=5。"),
    *("03/05/2024", "2024-03", "They won 3-2.", "due 3/4", "9/3", "class of '05", "那是11/17/05。"),
    *("250-1250", "a ratio of 1:10", "0:45", "10.30 am", "1 000 000", "1234 items"),
    *("4K", "300K", "3M", "401k", "#123456", "¥500"),
    "Ich habe 3 Katzen.",
    "3 gatos viven en la casa.",
    "У меня 3 кошки.",
    "猫が2匹います。",
    "9" * 300,
    *(sentence for language, sentence in SENTENCES.items() if language != "English"),
]


@pytest.mark.parametrize("text", READINGS)
def test_readings(text):
    assert edited(normalising, text) == READINGS[text]
    assert edited_live(normalising, text, 1)[0] == READINGS[text]


@pytest.mark.parametrize("text", UNCHANGED, ids=range(len(UNCHANGED)))
def test_plain_and_foreign_text_is_unchanged(text):
    assert list(normalising.find_edits(text)) == []


def test_edits_are_narrow():
    assert list(normalising.find_edits("Go 5 km.")) == [(3, 4, "five"), (5, 7, "kilometers")]
    assert list(normalising.find_edits("我有2个苹果")) == [(2, 3, "两")]


def test_any_text_is_read_and_fragments_change_nothing():
    tokens = [*"=^012٣２$€%-+#.:/(){}'sk年个。", "12", "1990", ",000", "[a", "]", "th", "km", "pm"]
    tokens += [" ", " ", " ", ". ", "May ", "Dec", " the ", " und ", '"', "\\"]
    choose = random.Random(0)
    for _ in range(300):
        text = "".join(choose.choices(tokens, k=choose.choice([6, 12, 60])))
        live, held = edited_live(normalising, text, choose.randint(1, 4))
        assert live == edited(normalising, text), text
        assert held <= 201


def test_figure_that_the_grammar_fails_on_stays(monkeypatch):
    def fail(figure):
        raise AssertionError

    monkeypatch.setattr(grammars.load_grammars()["zh"], "normalize", fail)
    assert edited(normalising, "我养了7654只鹅。 I have 2.") == "我养了7654只鹅。 I have two."
    grammars._read.cache_clear()


def test_grammar_is_asked_only_as_edits_are_taken():
    grammars._read.cache_clear()
    next(normalising.find_edits("".join(f"有{number}个，" for number in range(5000))))
    assert grammars._read.cache_info().misses == 1


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wetext", None)
    grammars.load_grammars.cache_clear()
    with pytest.raises(InvalidRequestError, match=r"install 'vllm-voxtalker\[normalize\]'"):
        normalising.load_normaliser()


@pytest.mark.parametrize(
    "text",
    [
        "比分是3-2。",
        "那是1990-95年。",
        "全天24/7服务。",
        "It is 1.5e-3.",
        "Come 3rd-4th.",
        "It is $-5.",
    ],
)
def test_a_dash_or_a_slash_that_may_mean_several_things_stays(text):
    assert said(text, normalize=True) == text
