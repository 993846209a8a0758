"""Whole books, against the shared server: what is heard, and what is written beside it."""

import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tests.book.samples import index_of, passages, picture, probe, seconds, write, write_epub
from tests.client.running import hear_file
from tests.entrypoints.api import assert_same, wav_of
from tests.support.tiny import PATCH, RATE, hear, patches_of
from vllm_voxtalker.audio.write.loudness import loudness_of

LOW = "--seed", 0, "--instructions", "low voice"


def decoded(file):
    with av.open(str(file)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def between(samples, start, end):
    return samples[round(start * RATE) : round(end * RATE)]


def test_an_epub_becomes_an_m4b_with_chapters_tags_cover_subtitles_and_an_index(served):
    bodies = ["<h1>Tiger</h1><p>Two *six* red white.</p>", "<h1>Lion</h1>"]
    epub = write_epub(bodies, [("1.xhtml", "Früh = 早"), ("2.xhtml", "Late")])
    assert served("book", epub, "-o", "a.m4b", *LOW, "--subtitles", "--loudness", -23).status == 0

    samples, rows = decoded("a.m4b"), index_of("a.m4b.parts")
    assert [(row["number"], row["text"]) for row in rows] == [
        *(("1", "Tiger"), ("2", "Two *six* red white."), ("3", "Lion"))
    ]
    times = [(seconds(row["start"]), seconds(row["end"])) for row in rows]
    assert [hear(between(samples, *times[n])).words for n in (0, 2)] == [["tiger"], ["lion"]]
    assert [(*p.cue[:2], p.text) for p in passages("a.srt")] == [
        (*time, row["text"]) for time, row in zip(times, rows, strict=True)
    ]
    assert loudness_of(samples, RATE) == pytest.approx(-23, abs=1)

    shown = probe("a.m4b")
    assert [
        (chapter["tags"]["title"], float(chapter["start_time"]), float(chapter["end_time"]))
        for chapter in shown["chapters"]
    ] == [("Früh = 早", 0, times[2][0]), ("Late", *times[2])]
    tags = {"title": "Tigers & Lions", "artist": "Zoë Black", "media_type": "2"}
    assert tags.items() <= shown["format"]["tags"].items()
    assert shown["format"]["tags"]["major_brand"] == "M4B "
    audio, _, cover = shown["streams"]
    assert (audio["codec_name"], audio["channels"]) == ("aac", 1)
    assert float(audio["duration"]) == pytest.approx(times[2][1], abs=0.001)
    assert (cover["codec_name"], cover["disposition"]["attached_pic"]) == ("png", 1)

    # The same speech, as a file for each chapter.
    shutil.copytree("a.m4b.parts", "out/.parts")
    Path("art.jpg").write_bytes(picture("JPEG"))
    options = "--format", "m4a", "--cover", "art.jpg", "--author", "Bo", "--subtitles", "vtt"
    assert served("book", epub, "-o", "out/", *LOW, *options).status == 0
    shown = probe("out/book-02.m4a")
    tags = {"title": "Late", "album": "Tigers & Lions", "artist": "Bo", "major_brand": "M4A "}
    assert tags.items() <= shown["format"]["tags"].items()
    assert shown["streams"][-1]["codec_name"] == "mjpeg"
    assert Path("out/book-02.vtt").read_text().startswith("WEBVTT\n\n00:00:00.000 --> ")


def test_cues_are_said_at_their_times_and_those_that_do_not_fit_are_reported(served):
    cues = [("01,000", "03,000", "<i>Tiger.</i>"), ("04,000", "04,200", "Lion.")]
    cues += [("04,200", "06,000", "Six."), ("07,000", "09,000", "Red.")]
    blocks = (f"00:00:{start} --> 00:00:{end}\n{words}\n\n" for start, end, words in cues)
    Path("a.srt").write_text("".join(blocks))
    status, _, messages = served("book", "a.srt", "-o", "a.wav", *LOW)
    samples = soundfile.read("a.wav", dtype="float32")[0]
    assert (status, len(samples)) == (0, 9 * RATE)
    times = [(seconds(row["start"]), seconds(row["end"])) for row in index_of("a.wav.parts")]
    assert [start for start, _ in times] == [1, 4, times[1][1], 7]
    for time, word in zip(times, ["tiger", "lion", "six", "red"], strict=True):
        assert hear(between(samples, *time)).words == [word]
        between(samples, *time)[:] = 0
    assert not samples.any()
    late = f"{times[1][1] - 4.2:.2f} s"
    assert re.findall(r"a.srt, (line \d), .*: Passage (\d) does not fit: it (.*)", messages) == [
        ("line 4", "2", f"ends {late} after its cue."),
        ("line 7", "3", f"starts {late} late."),
    ]


def test_a_book_reads_markup_voices_and_the_lexicon_as_say_does(api, served, name, low, high):
    api.upload(name, wav_of(high))
    Path("low.wav").write_bytes(wav_of(low))
    Path("words.txt").write_text("stripes = tiger\nunused = red")
    Path("a.md").write_text(
        f'[pause:320ms]**Stripes.**\n\n```\nred\n\nred\n```\n\n<voice name="{name}">\n\n'
        '<sub alias="Six">6</sub>.<break time="0.8s"/>\n\nTwo.</voice>[pause:160ms]'
    )
    options = "--ref-audio", "low.wav", "--seed", 0, "--lexicon", "words.txt"
    book = "book", "a.md", "-o", "a.wav", *options, "--pause", 0, "--subtitles", "b.vtt"
    assert served(*book).status == 0
    samples = soundfile.read("a.wav", dtype="float32")[0]
    subtitles = passages("b.vtt")
    assert [subtitle.text for subtitle in subtitles] == ["Stripes.", "6.", "Two."]
    heard = [hear(between(samples, *subtitle.cue[:2])) for subtitle in subtitles]
    assert heard == [(["tiger"], ["low"]), (["six"], ["high"]), (["two"], ["high"])]
    pauses, speech = 2 + 5 + 1, sum(max(4, patches_of(word)) for word in ("tiger", "six", "two"))
    assert len(samples) == (pauses + speech) * PATCH

    Path("words.txt").write_text("stripes = lion")
    assert "Passages to say: 1 of 3." in served(*book, "--speed", 2).err
    first, second, third = (subtitle.cue for subtitle in passages("b.vtt"))
    assert (first.start, third.start - second.end) == pytest.approx((0.32, 0.8))


def test_an_edited_script_says_only_its_changes_and_chapters_can_be_chosen(served, voxtalker):
    bodies = ["<h1>Tiger</h1><p>Two six red white.<sup>1</sup></p>", "<h1>Lion</h1><p>Red.</p>"]
    epub = write_epub(bodies, [("1.xhtml", "Early"), ("2.xhtml", "Lion")])
    options = "-o", "a.m4b", *LOW
    assert "Passages to say: 2 of 2." in served("book", epub, *options, "--chapters", 2).err
    assert [row["text"] for row in index_of("a.m4b.parts")] == ["Lion", "Red."]
    messages = served("book", epub, *options).err.splitlines()
    assert "Passages to say: 2 of 4." in messages[0]
    assert messages[-1] == "voxtalker: Left out: 4 words (table of contents 3, note 1)."
    whole, script = Path("a.m4b").read_bytes(), voxtalker("book", epub, "--dry-run").out
    assert "to say" not in served("book", write(script), *options).err
    assert Path("a.m4b").read_bytes() == whole

    assert (
        '<voice name="NAME">' in served("book", epub, *options, "--voice", "nova", "--redo", 3).err
    )
    script = script.replace("white", "black").replace("# Lion", '<voice name="default">\n# Lion')
    assert "Passages to say: 3 of 4." in served("book", write(script), *options).err
    assert [(row["chapter"], row["voice"]) for row in index_of("a.m4b.parts")] == [
        *[("Early", "")] * 2,
        *[("Lion", "default")] * 2,
    ]


def test_say_and_book_warn_of_a_large_omission(served):
    file = write("Red.\n\n<!-- " + "six " * 30 + "-->")
    for command in (["say", "-f", file], ["book", file]):
        status, _, messages = served(*command, "-o", "a.wav", *LOW)
        assert (status, "Warning: a.md, line 3: 30 words left out (comment)" in messages) == (
            0,
            True,
        )


def test_the_default_voice_is_a_speaker_of_its_own(served):
    Path("a.txt").write_text('(low voice)Red. <voice name="default">Two.</voice>')
    assert served("book", "a.txt", "-o", "a.wav", "--seed", 0, "--pause", 0).status == 0
    assert len(list(Path("a.wav.parts").glob("narrator-*"))) == 2
    assert hear_file("a.wav").words == ["red", "two"]


def test_a_passage_is_the_request_that_say_makes(served, low):
    Path("low.wav").write_bytes(wav_of(low))
    Path("a.txt").write_text("(high voice)Two six.")
    options = "--ref-audio", "low.wav", "--seed", 1
    for reading in ([], ["--no-markup"]):
        assert served("book", "a.txt", "-o", "a.wav", *options, *reading).status == 0
        assert served("say", "-f", "a.txt", "-o", "b.wav", *options, *reading).status == 0
        assert_same(soundfile.read("a.wav")[0], soundfile.read("b.wav")[0])
