"""How Markdown and plain text become passages and chapters."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.book.samples import chapters, left_out, passages, picture, read, said, write
from vllm_voxtalker.client import left_out as reporting
from vllm_voxtalker.client.manuscript import PASSAGE_WORDS, Gap
from vllm_voxtalker.client.outcome import CommandError

pytestmark = pytest.mark.usefixtures("voxtalker")

PROSE = "The ship came in late."


def test_an_edit_moves_no_cut_in_another_paragraph():
    def cut(opening):
        long = " ".join(f"This is sentence {number} here." for number in range(60))
        return [p.text for p in passages(write(f"{opening}\n\n{long}\n\n(An aside) and the end."))]

    before, after = cut("It was a dark night."), cut("It was a dark and stormy night.")
    assert before[1:] == after[1:]
    assert len(before) > 4
    assert max(len(passage.split()) for passage in before) <= PASSAGE_WORDS
    assert before[-1] == "(An aside) and the end."


def test_markup_holds_across_paragraphs():
    text = (
        f"(calm){PROSE}\n\n```\n# no chapter\n\nprint(1)\n```\n\n"
        f'<voice name="nova">She said **so** twice.\n\nAnd then she left.</voice>[pause:2s]'
        '<sub alias="Doctor">Dr</sub> Who &amp; [I](http://a.b) stayed.<break time="1s"/>'
    )
    (book,) = read(write(text))
    assert [(p.text, p.written, p.voice, p.chapter) for p in book.passages] == [
        (PROSE, PROSE, None, None),
        (*["She said so twice."] * 2, "nova", None),
        (*["And then she left."] * 2, "nova", None),
        ("Doctor Who & I stayed.", "Dr Who & I stayed.", None, None),
    ]
    assert (book.description, book.closing_seconds) == ("calm", 1)
    assert book.passages[3].gap == Gap(seconds=2)
    assert "print(1)" in " ".join(passage.text for passage in passages("a.md", "--no-markup"))


def test_a_book_may_state_more_pauses_than_a_request():
    found = passages(write(f"{PROSE} [pause:10s]\n\n" * 70))
    assert sum(passage.gap.seconds or 0 for passage in found) == 690


@pytest.mark.parametrize(
    ("headings", "title", "found"),
    [
        (["# *Tigers*", "## One", "### Part", "Two\n---"], "Tigers", ["Tigers", "One", "Two"]),
        (["# One", "## Part", "## Part", "# Two?"], None, ["One", "Two?"]),
        (["> # Quoted", "## A", "## B"], None, ["A", "B"]),
    ],
)
def test_headings_give_the_title_and_the_chapters(headings, title, found):
    file = write("".join(f"{heading}\n\n{PROSE}\n\n" for heading in headings))
    assert (read(file)[0].tags.title, chapters(file)) == (title, found)


@pytest.mark.parametrize(
    "contents",
    [
        "## Contents\n\n1. [One](#one)\n   - [*Part*](#part)\n2. [Two](two.md#top)",
        "Contents\n---\n* [One](#one)\n\n* [Two](#two)",
        "[TOC]",
    ],
)
def test_a_markdown_books_contents_and_notes_are_left_out(contents):
    text = (
        f"# Tigers\n\n{contents}\n\n## One\n\n{PROSE}[^1]\n\n"
        "[^1]: A note that\nis wrapped.\n\n    Its second paragraph.\n\n"
        f"{PROSE}\n[^2]: Short.\n## Two\n\n{PROSE}\n\n## Notes\n\n[^3]: The last.\n"
    )
    found = passages(write(text))
    assert [p.written for p in found] == ["Tigers", "One", PROSE, PROSE, "Two", PROSE]
    assert chapters("a.md") == ["Tigers", "One", "Two"]
    assert {reason for reason, _ in left_out("a.md")} == {"table of contents", "note"}


@pytest.mark.parametrize(
    "text",
    [
        "- [Red](https://a.b/c.md)\n- [blue](https://a.b#c)",
        "- [Red](#a)\n- [blue](#b) too",
        "# Red\n\n# blue",
        "Red.\n\n- [blue](#blue)\n- [green](#green)",
        "## Red\n\n- [blue](#12)\n- [green](#40)",
        "```\n[^1]: code\n```\nRed blue",
    ],
)
def test_what_only_looks_like_contents_or_a_note_is_read(text):
    assert said(write(text)).replace(".", "").startswith("Red blue")


@pytest.mark.parametrize(
    ("lines", "titles"),
    [
        (["CHAPTER I.", "   Chapter the Last"], ["CHAPTER I.", "Chapter the Last"]),
        (["Prologue", "Chapter 1: Out", "PART TWENTY-ONE"], None),
        (["CHAPTER I\nOut", "CHAPTER II.\nHome"], ["CHAPTER I. Out", "CHAPTER II. Home"]),
        (["第一章 出发", "第十二章"], None),
        (["I.", "II"], None),
        (["Chapter 1\nChapter 2", "Chapter 1", "~~~\n\nChapter 2"], ["Chapter 1", "Chapter 2"]),
        (["Chapter 1\n\nChapter 2\n\nChapter 1", "Chapter 2"], ["Chapter 1", "Chapter 2"]),
        (["Chapter 3 shows how it went.", "Part one of it, he said", "Book I. " + PROSE * 5], []),
    ],
)
def test_lines_that_name_chapters_start_them_in_a_plain_text(lines, titles):
    file = write("".join(f"{line}\n\n{PROSE}\n\n" for line in lines), "a.txt")
    assert chapters(file) == (lines if titles is None else titles)


def test_with_no_markup_too():
    file = write(f"CHAPTER I.\n\n{PROSE}\n\nCHAPTER II.\n\n{PROSE}", "a.txt")
    assert chapters(file, "--no-markup") == ["CHAPTER I.", "CHAPTER II."]


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("a.RTF", "Red.", "RTF"),
        ("a.txt", r"{\rtf1\ansi Red.}", "RTF"),
        ("a.sbv", "0:00:01.000,0:00:02.000\nRed.", "SBV"),
        ("a.txt", "0:00:01.000,0:00:02.000\nRed.", "SBV"),
        ("a.jsonl", '{"text": "Red."}', "JSON Lines"),
        ("a", '{"text": "Red."}\n{"text": "Six."}', "JSON Lines"),
        ("a.csv", "id,text\n1,Red.", "CSV"),
        ("a.pdf", "%PDF-1.4\n\0", "PDF"),
        ("a.xml", '<?xml version="1.0"?><book>Red.</book>', "XML"),
    ],
)
@pytest.mark.parametrize("command", ["book {}", "book {} --lines", "say -f {}"])
def test_a_format_that_is_not_read_is_refused_by_name(voxtalker, name, text, format, command):
    line = voxtalker(*command.format(write(text, name)).split(), "-o", "a.wav").complaint()
    assert f"{name} is in the {format} format, which is not read." in line


SHAPES = [
    *(
        "{}",
        "{}.",
        "\n\n{}",
        "\n\n# {}\n",
        "\n\n    {} = b\n\n",
        "\n\n```\n{}\n```\n",
        "\n\n~~~\n\n{}",
    ),
    *("\n\n[^a]: {}\n\n", "\n\n- [{}](#a)\n- [b](#b)\n\n", "<!-- {} -->", "![{}](a)", "[a]({})"),
    *("\n\nCHAPTER I.\n{}\n\n", "\n\n## Contents\n\n[TOC]\n\n{}", "<think>{}", "\n\n---\n{}"),
]


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.txt --lines", "a.srt", "a.vtt"])
def test_each_word_of_a_file_is_said_or_left_out_once(monkeypatch, name):
    monkeypatch.setattr(reporting, "_OPENING_LENGTH", 1 << 30)
    rng, (name, *options) = random.Random(0), name.split()
    opening, shapes = f"---\ntitle: T\nnote: w0w\n---\n{PROSE}\n\n", SHAPES
    if name.endswith(("srt", "vtt")):
        times = "0:00:01.000 --> 0:00:02.000\n"
        opening = "WEBVTT\n\n" * name.endswith("vtt") + f"{times}{PROSE}"
        shapes = ["{}", "\n{}", "\n \n{}", "<i>{}</i>", "<rt>{}</rt>", f"\n\n{times}{{}}"]
        shapes += [f"\n\n{{}}\n{times}b", f"\n\nNOTE {{}}\n\n{times}b"]
    for _ in range(25):
        text = opening + " ".join(rng.choice(shapes).format(f"w{n}w") for n in range(1, 12))
        write(text, name)
        found = " ".join([said(name, *options), *(words for _, words in left_out(name, *options))])
        words = Counter(re.findall(r"\w*w\d+w\w*", found))
        assert words == Counter(re.findall(r"w\d+w", text)), text


def test_each_of_several_files_starts_a_chapter():
    assert chapters(write(f"# One\n{PROSE}"), write(PROSE, "two.txt")) == ["One", "two"]


def test_front_matter_gives_the_tags_and_is_not_read():
    Path("art.png").write_bytes(picture())
    matter = "---\ntitle: 1984\nauthor: [Ann, {name: Bo}]\ncover: art.png\n---\n"
    (book,) = read(write(f"{matter}# One\n{PROSE}"))
    assert (book.tags.title, book.tags.author, book.tags.cover) == ("1984", "Ann, Bo", picture())
    assert [passage.written for passage in book.passages] == ["One", PROSE]


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("---\ntitle: a: b\n---\nRed.", "", "a.md: its front matter is not YAML"),
        ("Red. [pause:99s]", "", "a.md has '[pause:99s]' at"),
        ('<voice name="nobody">Red.</voice>', "", "a.md, at 'Red.': Unknown voice 'nobody'"),
        ("```\ncode\n```", "", "a.md has nothing to say"),
        ("Red.", "--title T", "need an output in m4b or m4a"),
        ("Red.", "--format m4b --cover a.md", "a.md is not a JPEG"),
        ("Red.", "--format m4a --sample-rate 9000", "can't carry 9000 Hz"),
        ("Red.", "--subtitles a.ass", "--subtitles takes srt, vtt"),
        ("Red.", "--subtitles no/a.srt", "no: No such file"),
        ("Red.", "--format wav -o a.md", "would be overwritten"),
        ("Red.", "--chapters 2", "no chapter 2: the book has 1"),
        ("<!-- voxtalker file: ../a -->Red.", "", "line 1: '../a' is not a file's name"),
        ("Red.", "--redo 1", "nothing to --redo"),
    ],
)
def test_a_mistake_is_refused_before_any_speech(voxtalker, text, options, complaint):
    assert complaint in voxtalker("book", write(text), "-o", "a.wav", *options.split()).complaint()
    assert [file.name for file in Path().glob("a.*")] == ["a.md"]


def test_a_short_chapter_does_not_join_the_next_heading():
    file = write("For Ann.\n\n# One\n\nShe left.\n\n# Two\n\nNo.\n\n# Three\n\nThe end.")
    assert chapters(file) == ["One", "Two", "Three"]
    assert [p.text for p in passages(file) if p.chapter] == ["One.", "Two.", "Three."]


def test_a_chapters_line_may_ask_or_follow_its_text_closely():
    titles = ["Chapter 1 Who Is It?", "Chapter 2: The End", "CHAPTER 3.AFTER"]
    text = "{}\n\n{prose}\n{}\n{prose}\n\n{}\n\n{prose}".format(*titles, prose=PROSE)
    assert chapters(write(text, "a.txt")) == titles


def test_front_matter_may_be_toml():
    file = write(f'+++\ntitle = 1984\nauthors = ["Ann"]\n[extra]\ntitle = "B"\n+++\n{PROSE}')
    (book,) = read(file)
    assert (book.tags.title, book.tags.author, said(file)) == ("1984", "Ann", PROSE)
    assert left_out(file) == [("front matter", '[extra] title = "B"')]


def test_every_unused_field_of_front_matter_is_an_omission():
    file = write(f"---\ntitle: A\nfirst told: long ago\n---\n{PROSE}")
    assert left_out(file) == [("front matter", "first told: long ago")]


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("a.xml", "<book><p>Hello</p></book>", "XML"),
        ("a.txt", "<svg><text>Hello</text></svg>", "SVG"),
        ("a.txt", "[ar:Ann]\n[00:01.00]Hello", "LRC"),
        ("a.txt", '["Hello", "Bye"]', "JSON"),
        ("a.toml", "a = 'Hello'", "TOML"),
    ],
)
def test_source_is_not_read_aloud(name, text, format):
    with pytest.raises(CommandError, match=f"is in the {format} format"):
        read(write(text, name))
