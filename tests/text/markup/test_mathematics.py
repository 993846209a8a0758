import random

import pytest

from tests.text.scripts import feed, finish, said, shown
from vllm_voxtalker.text.markup.mathematics import say_tex
from vllm_voxtalker.text.reading import Haste, Reader, ReadingOptions


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        (r"Half is $\frac{1}{2}$ of it.", "Half is 1 over 2 of it."),
        (
            r"So \(x\) is $ y_1 $, and $z$ is $2^10$.",
            "So x is y sub 1, and z is 2 to the power of 10.",
        ),
        ("Then\n$$\na^2\n- b\n$$\nholds", "Then a squared minus b holds"),
        (r"\[ \sqrt{x+1} \le \pi \]", "the square root of (x plus 1) is less than or equal to pi"),
        (r"$$speed = \frac{\text{all of it}}{5\%}$$", "speed equals (all of it) over (5 percent)"),
        (r"$\sum_{i=1}^n i$", "the sum from i equals 1 to n of i"),
        (r"**$a_b$** and $\$5$", "a sub b and 5 dollars"),
        (r"一半是$\frac{1}{2}$。", "一半是1/2。"),
        (r"\[1\] \(an aside\) `$x$` \$x\$", "[1] (an aside) $x$ $x$"),
        (r"$\frac{1}{2$", "frac 1 2"),
    ],
)
def test_formulas_are_said(written, spoken):
    assert said(written) == spoken


def test_definitions_are_not_expanded():
    assert say_tex(r"\newcommand{\a}{bb}\a\a") == "newcommand a bb a a"


def test_no_tex_reaches_the_model():
    chance = random.Random(0)
    tokens = [
        *"x2^_{}&%+ ",
        r"\frac",
        r"\sqrt",
        r"\left(",
        r"\right)",
        r"\\",
        r"\new",
        r"\{",
        "{a}",
    ]
    for _ in range(300):
        tex = "".join(chance.choices(tokens, k=6))
        assert not set(say_tex(tex) + say_tex(tex, is_english=False)) & set("\\{}$"), tex


def test_a_price_does_not_hold_live_speech_back():
    reader = Reader(ReadingOptions(), "sentence")
    assert shown(feed(reader, "The room is only $40. ")) == ["The room is only $40."]
    assert feed(reader, "Pay me $5") == []
    reader.hurry(Haste.ALL)
    assert shown(feed(reader, [""])) == ["Pay me $5"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"It is \frac{1}{2} of \sqrt{x}.", "It is 1 over 2 of the square root of x."),
        (r"The answer is \boxed{\text{no way}}.", "The answer is no way."),
        (r"So 5\times3, 90^\circ or x^{2}.", "So 5 times 3, 90 degrees or x squared."),
        ("See\n\\begin{align*}\na &= b \\label{x}\n\\end{align*}", "See a equals b"),
        (r"Take $2\frac{1}{2}$ of $\left\{ x \right.$", "Take 2 and 1 over 2 of x"),
        (r"速度是 $\frac{距离}{时间}$。", "速度是 距离/时间。"),
        (r"Open C:\times\alpha or D:\a\pi now.", None),
        (r"A \frac{1 never closes, nor \begin{align} this.", None),
        ("It costs $$ or $$$ there.", None),
    ],
)
def test_tex_is_told_from_what_looks_like_it_in_any_fragments(text, words):
    reader = Reader(ReadingOptions(), "sentence")
    assert said(text) == (words or text)
    assert shown(feed(reader, text) + finish(reader)) == [words or text]
