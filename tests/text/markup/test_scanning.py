import pytest

from tests.text.samples import SENTENCES
from tests.text.scripts import feed, finish, read, said, shown
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.reading import Reader, ReadingOptions

FOUR = "One two three four"


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("***all*** __of__ _the_ ~~old~~ *marks*", "all of the old marks"),
        ("**a *b* c** *sub*way *over\ntwo* lines", "a b c subway over two lines"),
        ("**注意：**这是**“重点”**内容", "注意：这是“重点”内容"),
        ("cut **off", "cut off"),
        ("*" + "long " * 80 + "end* it", "long " * 80 + "end it"),
        (
            "Read [the guide](https://example.com/a_b) and run `make test` first.",
            "Read the guide and run make test first.",
        ),
        ('[**a**](b_(c) "d") [e][f] [g][]\n\n[f]: https://example.com', "a e g."),
        ("see [this](https://example.com/" + "a_" * 400 + ") now", "see this now"),
        ("<https://example.com> `*a* <b>`", "https://example.com *a* <b>"),
        ("a ![cat](cat.png), b [![c](d)](e) <img src='f'>g", "a, b g"),
        ("a ![](data:image/png;base64," + "A" * 900 + ") b", "a b"),
        ("a <img src='" + "A" * 900 + "'> b", "a b"),
        ("Run:\n````py\nx\n```\n\ny\n````\nthen\n~~~\nnever closed", "Run: then. never closed"),
        ("1. Run\n   ```\n   x\n   ```\n2. Go", "1. Run. 2. Go."),
        ("Code:\n\n    x = f(1)\n    Y\n\nDone", "Code: Done"),
        ("<think>a\n\n```\n</think>b <!-- c --> d <think>e", "b d e"),
        ("so it is</think>Yes", "so it is Yes"),
        ("> [!WARNING]\n> Hot, see [!TIP]", "Warning: Hot, see [!TIP]"),
        ("♪ La la ♫", "La la"),
        ("It fell.[1] He fled[2][^n], north.² So.[3, 4]【5†a】", "It fell. He fled, north. So."),
        ("[^n]: A note.", "A note."),
        ("Hi 😊, you😊there 👨‍👩‍👧 🇩🇪 1️⃣ ❤️ &#128512;", "Hi, you there 1"),
        ("R&amp;D&nbsp;&#65; &lt;b&gt; \\*a\\*", "R&D A <b> *a*"),
        ("> one *two\n> three*", "one two three"),
        ("- [x] done\n  and more\n  * inner\n• last\nAfter", "done and more. inner. last. After"),
        ("✅ one\n✅ two", "one. two"),
        ("**Name:** Ann\n**Age:** 3", "Name: Ann. Age: 3"),
        ("| Name | Age |\n|---|--:|\n| **Ann** | 3 |\n|Bo||", "Name, Age. Ann, 3. Bo."),
        ("Name | Age\n--- | ---\nAnn | 3\n\na | b", "Name, Age. Ann, 3. a | b"),
        ("## 标题 ##\n正文", "标题。 正文"),
        ("Print a <think> tag, then </think>. Go.", "Print a think tag, then think. Go."),
        ("Press [1] for sales or [2][3]. See [4, 5].", "Press 1 for sales or 2 3. See [4, 5]."),
        ("请按[1]，研究表明[2]。", "请按1，研究表明。"),
        ("| Export | ❌ | ✅ |\n| Sync | ✅ Soon | **✗** |", "Export, no, yes. Sync, Soon, no."),
        ("| 导出 | ❌ | ✅ |", "导出, 否, 是。"),
        ("Offline: ❌", "Offline: no"),
        (
            "*Waves a hand* Nice to meet you. *sighs* I know.",
            "Waves a hand. Nice to meet you. sighs. I know.",
        ),
        (
            "*Poor* Tom. *In that case* I go. I *love* Rome.",
            "Poor Tom. In that case I go. I love Rome.",
        ),
        ("Use <spell>Ab12-c</spell>. Go", "Use A, B, 1, 2, dash, C. Go"),
        ("<say-as interpret-as='digits'>42</say-as>go <spell>on and on", "4, 2 go on and on"),
        ("10<sup>6</sup> m<sup>2</sup>, 1<sup>st</sup>", "10 to the power of 6 m squared, 1st"),
        ("in 1642.<sup>3</sup> He died<sup>4</sup>", "in 1642. He died"),
        ("in 1642<sup>3</sup> the **radius**<sup>2</sup> grew", "in 1642 the radius squared grew"),
        ("Pay $19<sup>99</sup> for <sup>14</sup>C", "Pay $19.99 for 14 C"),
        ("Now press[1] for sales, or press[2].", "Now press 1 for sales, or press 2."),
        ("Take gate[4] as shown[1][2] here[3].", "Take gate 4 as shown here."),
        ("<|im_start|>assistant\nYes<|im_end|>no<｜end▁of▁sentence｜><end_of_turn>", "Yes no"),
        ("Print a [THINK] token: a <| b |> c:cat", "Print a THINK token: a <| b |> c:cat"),
        ("<ruby>東<rp>(</rp><rt>とう</rt><rp>)</rp>京<rt>きょう</ruby>へ", "東京へ"),
        ("It was[Pg 5]late. [Illustration: A ship]", "It was late. [Illustration: A ship]"),
        ("101<sub>2</sub> ~~5~~6 7😊.5 [a](b)[c](d)", "101 2 5 6 7. 5 a c"),
        ("<tr><td>1</td><td>2</td></tr><section>a</section><section>b", "1, 2. a b"),
        ("> ```\nout\n```", "out."),
        ("<pre>A verse</pre>\n<pre><code>x</code></pre>", "A verse"),
        ("```py\nopen\n\nWords.\n\n```js\nx\n```\nEnd", "py open. Words. End"),
        ("1. ```\n   x\n   ```\n\n~~~py\nx\n~~~\n~~~\nx = 1\n~~~\nEnd", "1. End"),
        ("<p>H<sub>2</sub>O</p>a<br>b", "H2O. a. b"),
    ],
)
def test_marks_go_and_words_stay(written, spoken):
    assert said(written) == spoken


@pytest.mark.parametrize(
    "text",
    [
        *SENTENCES.values(),
        "Set max_open_files to 3 * 4, 2*3*4, 2**8 or (a+b)*(c-d)*(e).",
        "Well [laughing] it is {HH AH0 L OW1} or {ni3}{hao3} [sigh](softly) [Uhm][Shh]",
        "If a<b and c>d, List<String> has a[1], grid[i][j] and f[i](x). I <3 AT&T!",
        "-5 degrees, #1 in C#, ~10 of *.txt, _private, __init__.py, C:\\Users, 5* ©",
        "Press [Ctrl][C].",
        "[Ann]: https://example.com is my site",
        "It is $5 or $6, $5-$10, US$4, $HOME/$PATH, and $5, or 5$ there.",
        "[pause for effect] a | b",
        "1984. A year to remember",
        "42.",
    ],
)
def test_plain_text_is_unharmed(text):
    assert said(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "A line that was\nwrapped in\n12. Or so.",
        "Said he.\n\n    It was a dark night.\n\n    and so the story goes on.",
        "She read the bill.\n\n    $40 for the room\n\nShe paid.",
        "He wrote.\n\n    and the wind\n    the servant(s)\n\n    1 peck = 8 quarts\n    #2 nails",
        "    all of it\n\n    is indented",
    ],
)
def test_wrapping_and_indents_lose_no_words(text):
    assert said(text).replace(".", "").split() == text.replace(".", "").split()


@pytest.mark.parametrize(
    ("written", "script"),
    [
        (
            "### Weekend plan\nTake the **early** train 🎉",
            ["Weekend plan.", 0.7, "Take the early train"],
        ),
        (f"Chapter One\r\n\r\n{FOUR}.", ["Chapter One.", 0.7, f"{FOUR}."]),
        (f"{FOUR}.\n\nTitle\n===\n{FOUR}", [f"{FOUR}.", 0.5, "Title.", 0.7, FOUR]),
        (f"**Title**\n{FOUR}", ["Title.", 0.7, FOUR]),
        (f"{FOUR}!\n\n\n{FOUR}", [f"{FOUR}!", 0.5, FOUR]),
        (f"{FOUR}\n- {FOUR}\n- {FOUR}", [f"{FOUR}.", 0.25, f"{FOUR}.", 0.25, f"{FOUR}."]),
        (f"---\n{FOUR}.\n\n* * *\n\n{FOUR}.\n\n---\n", [f"{FOUR}.", 1.0, f"{FOUR}."]),
        (f"{FOUR}.\n\n~~~~~~\n\n{FOUR}.", [f"{FOUR}.", 1.0, f"{FOUR}."]),
        (
            f"{FOUR}.\n\n~~~\n\n{FOUR}.\n~~~\n{FOUR}.",
            [f"{FOUR}.", 1.0, f"{FOUR}.", 1.0, f"{FOUR}."],
        ),
        # Alone, these would make the model babble.
        ("You will need\n- eggs\n- milk", ["You will need. eggs. milk."]),
        (f"Sure!\n\n{FOUR}.\n\nThanks.", [f"Sure! {FOUR}. Thanks."]),
        (f"- {FOUR}\n- milk\n# Next\nGo", [f"{FOUR}. milk.", 0.7, "Next.", 0.7, "Go"]),
    ],
)
def test_blocks_end_with_a_stop_and_a_pause(written, script):
    assert read(written) == script


@pytest.mark.parametrize("text", ["😊", "...", "---", "```\nx\n```", "<speak/>", "(calm)😊"])
def test_nothing_to_say_is_a_short_silence(text):
    assert read(text) == [0.3]


@pytest.mark.parametrize(
    ("text", "markup"), [("", True), (" \n", True), ("\ufeff", True), ("😊", False)]
)
def test_empty_text_is_refused(text, markup):
    with pytest.raises(InvalidRequestError, match="nothing to say"):
        read(text, markup=markup)


@pytest.mark.parametrize(
    ("text", "description", "script"),
    [
        ("(slightly faster)(cheerful)Hello", "slightly faster, cheerful", ["Hello"]),
        ("<speak><think>a</think>\n(calm) # Hi\nyou", "calm", ["Hi.", 0.7, "you"]),
        ("(calm)\n\n(An aside) here", "calm", ["(An aside) here"]),
        ("(Smith, 2012); and so on", None, ["(Smith, 2012); and so on"]),
        ("(Keep going.) Then on", None, ["(Keep going.) Then on"]),
        ("（真的吗？）好", None, ["（真的吗？）好"]),
        ("(Smith, 2012) agrees", None, ["(Smith, 2012) agrees"]),
        ("- (optional) step", None, ["(optional) step."]),
        ("**(Note)** this", None, ["(Note) this"]),
    ],
)
def test_description(text, description, script):
    reader = Reader.of(text, ReadingOptions())
    assert (shown(finish(reader)), reader.description) == (script, description)


def test_without_markup_everything_is_read():
    text = "(calm) # **a** [pause:x] <voice> 😊"
    reader = Reader.of(f"{text}\n\n{FOUR}\nfive", ReadingOptions(markup=False))
    assert (shown(finish(reader)), reader.description) == ([text, f"{FOUR} five"], None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Use the <div> element or <b> tags.", "Use the div element or b tags."),
        ("It was ~~$50~~$40.", "It was $50 $40."),
        ('It is <function=get_weather>{"city": "Rome"}</function> cold.', "It is cold."),
        ("It is <function=f><parameter=a>1</parameter></function> cold.", "It is cold."),
        ("Pass a List<function> here.", "Pass a List<function> here."),
    ],
)
def test_a_tag_is_told_from_its_mention_in_any_fragments(text, words):
    reader = Reader(ReadingOptions(), "sentence")
    assert said(text) == words
    assert shown(feed(reader, text) + finish(reader)) == [words]
