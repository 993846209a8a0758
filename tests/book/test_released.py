"""Parts that commit 2443c76 wrote with these commands, and c2966ff with `SECOND_FORM`.

They stand for users': never redo them.
"""

import shlex
import shutil
from pathlib import Path

import pytest
import soundfile

from tests.book.samples import read
from tests.client.running import hear_file
from tests.entrypoints.api import KEY
from vllm_voxtalker.book.parts import digest
from vllm_voxtalker.book.released import with_released

OPENING = "book.txt --lines -o opening.wav"
CLIP = "short.txt -o clip.wav --ref-audio clip.flac --ref-text Red. --clone-mode both"
STORED = "short.txt -o stored/ --voice Ann --instructions 'high voice'"
SECOND_FORM = "book.txt --lines -o second.wav --pause 0"


@pytest.fixture
def book(voxtalker):
    shutil.copytree(Path(__file__).with_name("released"), ".", dirs_exist_ok=True)
    shutil.copytree("voices", "data/vllm-voxtalker/voices")
    return lambda arguments: voxtalker("book", "--seed", 0, *shlex.split(arguments))


@pytest.mark.parametrize(
    ("arguments", "output", "words", "voice"),
    [
        (OPENING, "opening.wav", ["red", "one", "six"], "low"),
        (f"{CLIP} --cfg-value 2.5", "clip.wav", ["two"], "high"),
        (f"{STORED} --voices-folder voices", "stored/short.wav", ["two"], "high"),
        (f"{STORED} --lines", "stored/short-0001.wav", ["two"], "high"),
    ],
)
def test_a_finished_book_needs_no_engine(book, arguments, output, words, voice):
    status, _, messages = book(f"{arguments} --pause 0 --vllm-flags=--never-read")
    assert (status, "engine" in messages) == (0, False)
    assert hear_file(output) == (words, [voice] * len(words))


def test_an_unfinished_book_goes_on_in_its_own_voice(book, api):
    Path("book.txt").write_text(Path("book.txt").read_text() + "Tiger.\n")
    status, _, messages = book(f"{OPENING} --pause 0 --url {api.server.url} --api-key {KEY}")
    assert (status, "Passages to say: 1 of 3." in messages) == (0, True)
    words, voices = hear_file("opening.wav")
    assert (words[0], words[-1], set(voices)) == ("red", "tiger", {"low"})


def test_parts_of_the_second_form_resume_with_their_retakes(book, api):
    assert "to say" not in book(f"{SECOND_FORM} --vllm-flags=--never-read").err
    finished = soundfile.read("second.wav")[0]
    Path("book.txt").write_text(Path("book.txt").read_text() + "Tiger.\n")
    status, _, messages = book(f"{SECOND_FORM} --url {api.server.url} --api-key {KEY}")
    assert (status, "Passages to say: 1 of 3." in messages) == (0, True)
    assert (soundfile.read("second.wav")[0][: len(finished)] == finished).all()
    (retake,) = Path("second.wav.parts").glob("*-1.flac")
    redone = soundfile.read(retake)[0]
    assert abs(finished[-len(redone) :] - redone).max() < 1e-4


def test_a_released_part_can_be_redone(book, api):
    arguments = f"{OPENING} --pause 0 --url {api.server.url} --api-key {KEY}"
    assert "Passages to say: 1 of 2." in book(f"{arguments} --redo 1").err
    assert "to say" not in book(arguments).err
    assert hear_file("opening.wav").words[0] == "red"


def test_released_passages_are_kept_however_they_were_cut_if_their_words_stand(voxtalker):
    long = [f"This is sentence {number} here." for number in range(30)]
    released = [
        f"Chapter One {' '.join(long[:19])}",
        " ".join(long[19:]),
        "“Yes.” — It was a *very* dark night",
        "See [the map](map.png) for the way.",
        "他走了。",
    ]
    paragraphs = ["Chapter One", "\n".join(long), "Never said until now.", "“Yes.”"]
    paragraphs += ["— It was a *very* dark night", *released[3:]]
    Path("a.txt").write_text("\n\n".join(paragraphs))
    keys = {digest("manner", passage) for passage in released}
    passages = with_released(*read("a.txt"), "manner", keys, lambda _: True).passages
    assert [passage.text for passage in passages if passage.released_key] == released[:3]
    assert [passage.text for passage in passages if not passage.released_key] == [
        "Never said until now.",
        "See the map for the way. 他走了。",
    ]
