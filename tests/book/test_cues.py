"""Reading SRT and WebVTT."""

import random
from pathlib import Path

import pytest

from tests.book.samples import left_out, passages, write
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.client.subtitles import clock

pytestmark = pytest.mark.usefixtures("voxtalker")

SRT = """1
00:00:01,000 --> 00:00:02,500 X1:10 X2:20
{\\an8}<i>It was</i> <font color="red">late</font>,
R&D said.

3
01:00:00,000 --> 01:00:01,000
1984

2
00:00:03,000 --> 00:00:04,000
♪ ♪
4
00:00:05,0 --> 00:00:06,25
# *Is* a <b and c> d?

(Yes.)
"""
VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE this is
not said

opening
00:01.000 --> 00:02.500 align:start
<v Ann><c.loud>It was</c> <00:01.500>late,</v>
R&amp;D said.

00:05.000 --> 00:06.250
# *Is* a &lt;b and c&gt; d? (Yes.)

NOTE nor this

01:00:00.000 --> 01:00:01.000
1984"""
CUES = [(1, 2.5, "It was late, R&D said."), (5, 6.25, "# *Is* a <b and c> d? (Yes.)")]
CUES += [(3600, 3601, "1984")]


def cues_in(name, data):
    Path(name).write_bytes(data)
    return [(*passage.cue[:2], passage.text) for passage in passages(name)]


@pytest.mark.parametrize(("name", "text"), [("a.SRT", SRT), ("a.vtt", VTT), ("a.txt", SRT)])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", " \r\n")])
def test_only_a_cues_words_are_read_in_the_order_of_time(name, text, encoding, end):
    assert cues_in(name, text.replace("\n", end).encode(encoding)) == CUES


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "1\n00:00:01,000 --> 00:00:0x,000\nRed.",
            "0x,000' is not like 00:01:02,500",
        ),
        ("1\n00:00:02,000 --> 00:00:01,000\nRed.", "line 2: the cue ends before it starts"),
        ("1\n99:00:00,000 --> 99:00:01,000\nRed.", "later than 24 hours"),
        ("1\n0:01,0 --> 0:02,0\nRed.\n\n2\n0:03,0 0:04,0\nSix.", "line 5: '2' has no cue's times"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nRed.\n\nSix.", "line 6: 'Six.' has no cue's times"),
        ("Just prose.", "line 1"),
        ("WEBVTT\n", "nothing to say"),
    ],
)
def test_a_fault_is_refused_by_its_line(voxtalker, text, complaint):
    Path("a.srt").write_text(text)
    assert complaint in voxtalker("book", "a.srt", "-o", "a.wav").complaint()


def test_emoji_in_a_cue_are_not_read():
    data = "1\n0:01,0 --> 0:02,0\n♪ Hi 😊, you❤️two 👨‍🎨 ♪".encode()
    assert cues_in("a.srt", data) == [(1, 2, "Hi, you two")]


def vtt(*cues):
    blocks = (f"{clock(start)} --> {clock(end)}\n{text}\n" for start, end, text in cues)
    return write("\n".join(["WEBVTT\n", *blocks]), "a.vtt")


@pytest.mark.parametrize(
    ("cues", "lines"),
    [
        ([(0, 2, " \nRed<00:01.000><c> one</c>"), (3, 4, "Six\n \ntwo")], ["Red one", "Six two"]),
        (
            [
                (0, 2, " \nA"),
                (2, 2.01, "A\n "),
                (2.01, 4, "A\nB"),
                (4, 4.01, "B"),
                (4.01, 6, "B\nB"),
            ],
            ["A", "B", "B"],
        ),
        ([(0, 1, "A"), (1, 2, "A\nB"), (2, 3, "A\nB\nC"), (3, 4, "B\nC\nD")], [*"ABCD"]),
        ([(0, 1, "A"), (1, 2, "A B"), (2, 3, "A B C")], [*"ABC"]),
        ([(0, 1, "No."), (1, 2, "No."), (2, 3, "No. Never.")], ["No.", "No.", "No. Never."]),
        ([(0, 1, "A\nB"), (9, 10, "B\nC")], ["A B", "B C"]),
    ],
)
def test_each_line_is_said_once_unless_it_is_meant_twice(cues, lines):
    assert [passage.text for passage in passages(vtt(*cues))] == lines


def test_what_a_cue_does_not_say_is_an_omission():
    file = vtt((0, 1, "<ruby>猫<rt>ねこ</rt></ruby>\n\nNOTE to self"), (1, 2, "猫\nRed"))
    assert left_out(file) == [
        *(("alternative text", "ねこ"), ("comment", "NOTE to self"), ("repeated caption", "猫"))
    ]


ASS = r"""[Script Info]
Title: Tigers

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,Not said
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Ann,0,0,0,,{\i1}It was,{\i0}\Nlate{check} <b> &lt;
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9
"""


@pytest.mark.parametrize("name", ["a.ass", "a.ssa", "a.txt"])
def test_the_dialogue_of_ass_is_read(name):
    assert cues_in(name, ASS.encode()) == [(1, 2.5, "It was, late <b> &lt;")]
    assert [reason for reason, _ in left_out(name)] == ["comment", "comment", "image"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("0:00:02.50", "soon", "line 7: 'Dialogue: 0"),
        ("Default,,0,0,0,,{", "{", "line 8: 'Dialogue: 0"),
        ("Name, ", "", "has other fields"),
        ("0:00:02.50", "0:00:00.50", "line 7: the cue ends before it starts"),
    ],
)
def test_a_fault_in_ass_is_refused(voxtalker, old, new, complaint):
    file = write(ASS.replace(old, new), "a.ass")
    assert complaint in voxtalker("book", file, "--dry-run").complaint()


def test_any_cues_are_read_back():
    rng = random.Random(0)
    words = ["7", "NOTE", "a", "<", "3 > 2", "-", "*b*", "12:30", "->", "&", "WEBVTT", "猫"]
    for _ in range(200):
        is_vtt, cues, blocks = rng.random() < 0.5, [], []
        for number, start in enumerate(sorted(rng.sample(range(80_000), 4)), 1):
            lines = [" ".join(["x", *rng.sample(words, 3)]) for _ in range(rng.randint(1, 3))]
            lines.insert(rng.randint(0, len(lines)), rng.choice(["7", "NOTE", "WEBVTT"]))
            cues.append((start, start + 1.25, " ".join(lines)))
            times = f"{clock(start)} --> {clock(start + 1.25)}".replace(".", ".,"[not is_vtt])
            blocks.append("\n".join([str(number)] * rng.randint(0, 1) + [times, *lines]))
        text = ("\n" * rng.randint(2, 3)).join(["WEBVTT"] * is_vtt + blocks)
        assert cues_in("a.srt", text.encode()) == cues


def test_two_speakers_on_a_line_stay_apart():
    file = write("WEBVTT\n\n00:01.000 --> 00:02.000\n<v Ann>Hi</v><v Bob>there</v>\n", "a.vtt")
    assert [passage.text for passage in passages(file)] == ["Hi there"]


def test_ass_loses_no_words_beside_a_drawing_or_on_a_line_of_their_own():
    cue = "Dialogue: {},0:00:01.00,0:00:02.00,A,,0,0,0,,{}\n".format
    text = (
        "[Events]\n" + cue(0, r"{\p1}m 0 0 l 1 1{\p0}Exit") + cue(1, r"{\blur2}Go") + cue(2, "Go")
    )
    assert [passage.text for passage in passages(write(text, "a.ass"))] == ["Exit", "Go"]
    with pytest.raises(CommandError, match="line 5: 'wrapped words' is no cue"):
        passages(write(text + "wrapped words\n", "a.ass"))
