"""Subtitles by the word, and checked speech. The test checkpoint skips a word it doesn't know."""

from pathlib import Path

import pytest

from tests.book.samples import passages
from tests.support.listening import assert_timed
from vllm_voxtalker.client.subtitles import Subtitle, as_lines

pytestmark = pytest.mark.slow

GOOD, BAD = "Yellow monkey, purple tiger.", "Blue elephant chicken forest."
SLOTS = [(0, 4), (4, 8), (8, 12), (12, 16)]
LOW = "--seed", 0, "--instructions", "low voice"


@pytest.fixture(scope="module")
def api(listening_api):
    return listening_api


def words_in(file):
    cues = passages(file)
    return [{"word": each.written, "start": each.cue.start, "end": each.cue.end} for each in cues]


@pytest.mark.parametrize("command", ["say", "book"])
def test_a_subtitle_for_each_word_at_its_time(served, command):
    Path("a.txt").write_text(GOOD)
    source = ["--file", "a.txt"] if command == "say" else ["a.txt"]
    flags = "--speed", 0.5, "--subtitles", "vtt", "--word-timestamps"
    result = served(command, *source, "-o", "a.wav", *LOW, *flags)
    assert result.status == 0 and "estimated" not in result.err
    words = words_in("a.vtt")
    assert [word["word"] for word in words] == GOOD.split()
    assert_timed(words, SLOTS, speed=0.5)


def test_say_writes_lines_and_names_its_doubts(served):
    result = served("say", f"{GOOD}[pause:1s]{BAD}", "-o", "a.wav", *LOW, "--subtitles", "--verify")
    assert [line["word"] for line in words_in("a.srt")] == [GOOD, BAD]
    assert result[::2] == (0, "voxtalker: Listen at 00:00:03.560: 'elephant' may be missing.\n")


def test_a_checked_book_ends_with_the_passages_to_listen_to(served):
    Path("a.txt").write_text(f"{GOOD}\n\n{BAD}")
    book = "book", "a.txt", "-o", "a.wav", *LOW
    assert served(*book).status == 0
    unheard = served(*book, "--subtitles", "--word-timestamps").err
    assert "Passages to say" not in unheard and "2 of 2 passages are estimated" in unheard
    assert len(words_in("a.srt")) == 8

    checked, resumed = served(*book, "--verify").err, served(*book, "--verify").err
    assert "Passages to say: 2 of 2" in checked and "Passages to say" not in resumed
    for report in (checked, resumed):
        *_, heading, passage, left_out = report.splitlines()
        assert left_out.endswith("Left out: 0 words.")
        assert heading.endswith("to listen to, and perhaps to --redo: 1 of 2.")
        assert "Passage 2, at 00:00:02.860" in passage and "'elephant' may be missing" in passage


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--word-timestamps"], 2, "needs --subtitles"),
        (["--listener", "x"], 2, "uses its own"),
        (["--subtitles", "a.txt"], 1, ".srt or .vtt"),
        (["--subtitles", "-o", "-"], 1, "give --subtitles a file"),
    ],
)
def test_refusals(served, flags, status, cause):
    assert cause in served("say", "Red.", "-o", "a.wav", *flags).complaint(status)


def test_lines_end_at_a_sentence_a_pause_or_the_screens_edge():
    def lines(*words, step=0.2):
        timed = (Subtitle(at * step, at * step + 0.2, word) for at, word in enumerate(words))
        return [line.text for line in as_lines(timed)]

    assert lines("Ask", "Dr.", "Lee.", "Now!") == ["Ask Dr. Lee.", "Now!"]
    assert lines("你", "好。", "再", "见") == ["你好。", "再见"]
    assert lines("one", "two", step=1) == ["one", "two"]
    assert [len(line) for line in lines(*["word"] * 20)] == [84, 14]
