"""Parts that commit 2443c76 wrote with these commands. They stand for users': never redo them."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.cli.running import hear_file
from tests.server.api import KEY

OPENING = "book.txt --lines -o opening.wav"
CLIP = "short.txt -o clip.wav --ref-audio clip.flac --ref-text Red. --clone-mode both"
STORED = "short.txt -o stored/ --voice Ann --instructions 'high voice' --voices-folder voices"


@pytest.fixture
def book(voxtalker):
    shutil.copytree(Path(__file__).with_name("released-books"), ".", dirs_exist_ok=True)
    return lambda arguments: voxtalker("book", "--seed", 0, *shlex.split(arguments))


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (OPENING, "opening.wav"),
        (f"{CLIP} --cfg-value 2.5", "clip.wav"),
        (STORED, "stored/short.wav"),
    ],
)
def test_a_finished_book_needs_no_engine(book, arguments, output):
    status, _, messages = book(f"{arguments} --vllm-flags=--never-read")
    assert (status, "engine" in messages) == (0, False)
    assert hear_file(output).words[0] in ("red", "two")


def test_an_unfinished_book_goes_on_in_its_own_voice(book, api):
    Path("book.txt").write_text(Path("book.txt").read_text() + "Tiger.\n")
    status, _, messages = book(f"{OPENING} --pause 0 --url {api.server.url} --api-key {KEY}")
    assert (status, "Passages to say: 1 of 3." in messages) == (0, True)
    words, voices = hear_file("opening.wav")
    assert (words[0], words[-1], set(voices)) == ("red", "tiger", {"low"})
