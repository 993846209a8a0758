import random

import pytest

from tests.text.scripts import finish, parts_of, read, said
from vllm_voxtalker.text.cleaning import clean_text
from vllm_voxtalker.text.markup.escaping import escape, prose_as_markdown
from vllm_voxtalker.text.reading import Reader, ReadingOptions

TOKENS = [
    *"\\`*_~[]()<>|#!$&-+=:.,;{}^'\"（）•😊✅²【】†好1a",
    *(
        " ",
        " ",
        " ",
        "\n",
        "word",
        "Two",
        "12",
        "1. ",
        "```",
        "~~~",
        "$$",
        "&amp;",
        "&#65;",
        "    ",
    ),
    *(
        "<think>",
        "</think>",
        "<pre>",
        "<code>",
        "</pre>",
        "[pause:1s]",
        "[1]",
        "x = 1",
        "\n\n",
        "\r",
    ),
]


@pytest.mark.parametrize("seed", range(4))
def test_escaped_text_is_said_exactly(seed):
    chance = random.Random(seed)
    for _ in range(300):
        text = "".join(chance.choices(TOKENS[:-2], k=chance.choice([3, 12]))).replace("\n", " ")
        text += " end"
        reader = Reader.of(escape(text), ReadingOptions())
        pieces = [piece.text for piece in finish(reader, 500)]
        assert (pieces, reader.description) == ([clean_text(text)], None), text


def test_plain_words_need_no_escapes():
    text = "It cost $5 (or so), max_files & all: 3.5 - 2 > 1!"
    assert escape(text) == text


def test_nothing_in_prose_is_code():
    text = (
        "He said `hi, _you_' and don`t.\n\n    x = f(1) or so\n\n```\nOn we go [pause:2s] now\n```"
    )
    assert read(text, prose=True) == [
        *("He said hi, you' and don't.", 0.5, "x = f(1) or so.", 1, "On we go", 2, "now."),
    ]
    assert (
        said("Go.\n~~~py\nfar\n~~~\n<style>on</style>", prose=True) == "Go. py far. style on style"
    )


def test_words_of_prose_keep_their_places():
    text = "One `two`.\r\n\r\n        three ```four```\n"
    words = [word for piece in parts_of(text, prose=True) for word in piece.words()]
    assert [word.start for word in words] == [
        text.index(word) for word in ("One", "two", "three", "four")
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_server_reads_converted_prose_the_same(seed):
    chance = random.Random(seed)
    for _ in range(150):
        text = "Go\n\n" + "".join(chance.choices(TOKENS, k=chance.choice([6, 25])))
        reader = Reader.of(text, ReadingOptions(prose=True))
        finish(reader)
        assert read(text, prose=True) == read(prose_as_markdown(text)), text
        assert "code" not in [omission.reason for omission in reader.omissions], text
