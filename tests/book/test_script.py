"""A dry run's script: what it shows, and that it gives the same book."""

import random
from itertools import count
from pathlib import Path

import pytest

from tests.book.samples import chapters, passages, read, write, write_epub
from tests.book.test_cues import SRT
from tests.book.test_pages import CSS, generated
from tests.client.running import run_apart

PROSE = "The ship came in late."


def book_of(*arguments):
    """All that decides a book's speech, times, chapters and tags."""
    return [
        (
            (text.description, text.closing_seconds, text.tags.author, text.tags.cover),
            [
                (p.text, round(p.gap.length(0.3), 3), p.voice, p.chapter, p.cue and p.cue[:2])
                for p in text.passages
            ],
        )
        for text in read(*arguments)
    ]


@pytest.fixture
def script(voxtalker):
    """That of the arguments, once it has been seen to give the same book."""

    def run(*arguments, options=(), name="script.md"):
        status, out, err = voxtalker("book", *arguments, *options, "--dry-run")
        assert (status, "Warning" in err) == (0, False), err + out
        assert book_of(write(out, name), *options) == book_of(*arguments, *options), out
        return out

    return run


def test_a_dry_run_shows_the_book_and_what_is_left_out(voxtalker, script):
    bodies = [f"<h1>One</h1><p>{PROSE}<sup>1</sup></p><hr/><p>It cost *3* pounds.</p>"]
    epub = write_epub([*bodies, "Rain " * 150], [("1.xhtml", "One"), ("2.xhtml", "Wet")], version=2)
    assert script(epub).startswith(
        f"---\ntitle: Tigers & Lions\nauthor: Zoë Black\ncover: {Path(epub).resolve()}\n"
        f"chapter-level: 1\n---\n\n<!-- voxtalker file: book-01 -->\n# One\n\n{PROSE}\n\n* * *\n\n"
        "It cost \\*3\\* pounds.\n\n<!-- voxtalker file: book-02 -->\n"
        "<!-- voxtalker chapter: Wet -->\nRain Rain"
    )
    assert [(t.name, t.tags) for t in read("script.md")] == [(t.name, t.tags) for t in read(epub)]
    _, out, err = voxtalker("book", epub, "--dry-run", "--chapters", 2, "--speed", 2, "-o", "a.wav")
    assert (PROSE in out, Path("a.wav.parts").exists()) == (False, False)
    assert err.replace("voxtalker: ", "").splitlines() == [
        "book.epub, OPS/1.xhtml, line 4: 1 word left out (note): '1'",
        "book.epub, in 'One', chapter 1: 10 words left out (chapter not chosen): "
        f"'One {PROSE} It cost *3* pounds.'",
        "Chapter 1 has 10 words: One",
        "Chapter 2 has 150 words: Wet",
        "Expected length: about 00:00:30.",
        "Left out: 11 words (chapter not chosen 10, note 1).",
    ]


def test_a_script_keeps_the_numbers_of_a_list(script):
    items = f"<li>{PROSE}</li><li>Go</li><li><h3>Late</h3>{PROSE}</li><li value='1900'>{PROSE}</li>"
    found = script(write_epub([f"<p>{PROSE}</p><ol>{items}</ol><ol type='a'>{items}</ol>"]))
    assert f"\n1. {PROSE}" in found


def test_a_dry_run_needs_no_engine(voxtalker):
    for arguments in (["say", "Red."], ["book", write("Red.")]):
        done, packages = run_apart(*arguments, "--dry-run")
        assert (done.returncode, done.stdout, packages & {"torch", "vllm"}) == (0, b"Red.\n", set())
    assert "give -o/--output, or --dry-run" in voxtalker("say", "Red.").complaint(2)


def test_the_script_of_say_has_its_directions_and_its_options_applied(voxtalker):
    text = '(calm)Run **SQL** now.[pause:2s]\n\n```\nx = 1\n```\n<voice name="a">1 < 2</voice>'
    options = "--dry-run", "--lexicon", write("SQL = sequel", "words.txt")
    _, out, err = voxtalker("say", text, *options)
    assert (
        out == '(calm)\n\nRun sequel now. <break time="2s"/>\n\n<voice name="a">1 \\< 2</voice>\n'
    )
    assert "The text, line 3: 2 words left out (code)" in err
    assert voxtalker("say", "-f", write(out), *options).out == out


def test_nothing_in_a_txt_is_code(voxtalker):
    file = write(f"{PROSE}\n\n```\n\nIt *left* at dawn.\n\n```\n\n    $40 = the fare", "a.txt")
    for arguments in (["say", "-f", file], ["book", file]):
        _, out, err = voxtalker(*arguments, "--dry-run")
        assert ("It left at dawn." in out, "40 = the fare" in out) == (True, True)
        assert err.endswith("Left out: 0 words.\n")


def test_each_kind_of_input_gives_a_script_of_the_same_book(script):
    lines = write(f"(calm){PROSE}\n\n[pause:1s]\n# Red\n<voice name='a'>Six [pause:1s]", "a.txt")
    script(lines, "--lines")
    assert [text.name for text in read("script.md", "--lines")][-1] == "a-0005"
    script(lines, options=["--no-markup"])
    script(write(SRT, "a.srt"), name="script.txt")
    script("a.srt", lines, write(f"# One\n\n{PROSE}"))
    script(write(f"CHAPTER I.\n\n{PROSE}\n\nCHAPTER II.\n\n{PROSE}", "b.txt"), name="script.txt")


def test_aliases_are_shown_and_the_speech_made_with_the_options_stays_valid(script):
    file = write('Ask <sub alias="Doctor">Dr</sub> Who for SQL & $5.')
    out = script(file, options=["--lexicon", write("SQL = sequel", "words.txt"), "--normalize"])
    assert out == (
        'Ask <sub alias="Doctor">Dr</sub> Who for <sub alias="sequel">SQL</sub> & '
        '<sub alias="five dollars">$5</sub>.\n'
    )
    (edited,) = passages(write(out.replace("sequel", "S Q L")), "--lexicon", "words.txt")
    assert edited.text == "Ask Doctor Who for S Q L & five dollars."


@pytest.mark.parametrize("space", ["", "\n", "\n\n"])
def test_a_voice_can_wrap_chapters_of_a_script(script, space):
    out = script(write_epub([f"<h1>{title}</h1>{PROSE}" for title in "ABCD"]))
    out = out.replace("# B", f'<voice name="a">{space}# B').replace("# D", f"</voice>{space}# D")
    before, after = passages("script.md"), passages(write(out))
    assert [passage.voice for passage in after] == [None] * 2 + ["a"] * 4 + [None] * 2
    assert [p.text for p in after] == [p.text for p in before]
    assert chapters("a.md") == [*"ABCD"]


WORDS = [
    *PROSE.split() * 6,
    "1.",
    "a_b",
    "\\*",
    "&amp;",
    "(so)",
    "$5",
    "猫が来た。",
    "“No!”",
    "#",
    "-",
]
MARKS = [
    *["\n\n"] * 8,
    *(
        "\n- ",
        "\n- ",
        "\n2. ",
        "\n\n# ",
        "\n\n## ",
        "\n\n* * *\n\n",
        "\n> ",
        "\n",
        "\n\n**Bold**\n",
    ),
    *('<voice name="a">', "</voice>", "[pause:1s]", '<sub alias="Doctor">Dr</sub>', "[a](b)"),
    *("\n\n```\ncode\n```\n\n", "\n\n| a | b |\n|-|-|\n| 1 | 2 |\n\n", "<br>", "[^1]"),
]


def test_any_markdown_or_page_gives_a_script_of_the_same_book(script):
    rng = random.Random(0)
    for _ in range(60):
        runs = (" ".join(rng.choices(WORDS, k=rng.choice([1, 2, 6, 45]))) for _ in range(8))
        script(write("".join(f"{run} {rng.choice(MARKS)}" for run in runs) + PROSE))
    for _ in range(20):
        script(write_epub([f"<style>{CSS}</style>{generated(rng, count())}<p>{PROSE}</p>"]))
