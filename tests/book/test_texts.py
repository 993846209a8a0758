"""How Markdown and plain text become passages and chapters."""

from pathlib import Path

import pytest

from tests.book.samples import passages, picture, read
from vllm_voxtalker.book.manuscript import Gap
from vllm_voxtalker.book.read.passages import PASSAGE_WORDS

pytestmark = pytest.mark.usefixtures("voxtalker")

PROSE = "The ship came in late."


def write(text, name="a.md"):
    Path(name).write_text(text)
    return name


def chapters(*files):
    return [passage.chapter for passage in passages(*files) if passage.chapter]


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


@pytest.mark.parametrize(
    "text",
    [
        "- [Red](https://a.b/c.md)\n- [blue](https://a.b#c)",
        "- [Red](#a)\n- [blue](#b) too",
        "# Red\n\n# blue",
        "```\n[^1]: code\n```\nRed blue",
    ],
)
def test_what_only_looks_like_contents_or_a_note_is_read(text):
    said = " ".join(passage.text for passage in passages(write(text)))
    assert said.replace(".", "").startswith("Red blue")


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
        ("Red.", "--redo 1", "nothing to --redo"),
    ],
)
def test_a_mistake_is_refused_before_any_speech(voxtalker, text, options, complaint):
    assert complaint in voxtalker("book", write(text), "-o", "a.wav", *options.split()).complaint()
    assert [file.name for file in Path().glob("a.*")] == ["a.md"]
