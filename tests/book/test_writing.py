"""Long files, made in segments from parts that are already there."""

import html
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
import soundfile
import soxr
from lxml import etree

from tests.book.samples import index_of, passages, probe, read, seconds
from tests.client.running import no_file_over
from vllm_voxtalker.audio.formats import DIGITAL_SOURCE_TYPE
from vllm_voxtalker.audio.write.loudness import CEILING_DB, loudness_of
from vllm_voxtalker.audio.write.packets import Mp4Writer, Packet, PacketCodec, Tags
from vllm_voxtalker.book import command
from vllm_voxtalker.book.parts import holding
from vllm_voxtalker.book.voice import BookVoice
from vllm_voxtalker.book.write import timeline
from vllm_voxtalker.client.manuscript import CueTimes, Passage, Text
from vllm_voxtalker.client.subtitles import Subtitle, write_subtitles
from vllm_voxtalker.entrypoints.cli.parser import parse

RATE = 48_000
NO_ENGINE = "--voice", "nova", "--vllm-flags=--never-read"


@pytest.fixture
def book(voxtalker, monkeypatch):
    """Runs the command on a.txt, whose passages have been given these sounds."""
    monkeypatch.setattr(timeline, "SEGMENT_SECONDS", 1)

    def run(sounds, output, *options, text=None, reading=()):
        Path("a.txt").write_text(
            text or "".join(f"This is part {n}.\n\n" for n in range(len(sounds)))
        )
        (folder := Path(f"{output}.parts")).mkdir(exist_ok=True)
        (text,) = read("a.txt", *reading)
        voice = BookVoice(parse(["book", "a.txt", "-o", output, *NO_ENGINE]), folder, [text])
        for passage, sound in zip(text.passages, sounds, strict=True):
            soundfile.write(folder / f"{voice.key(text, passage)}-0.flac", sound, RATE)
        result = voxtalker("book", "a.txt", "-o", output, *NO_ENGINE, *options)
        assert result.status == 0, result.err
        return result.err

    return run


def sweep(seconds):
    times = np.arange(round(seconds * RATE)) / RATE
    return 0.3 * np.sin(2 * np.pi * (200 + 40 * times) * times)


def syllables(seconds, gain, seed):
    """With peaks far above their loudness, as speech has."""
    times = np.arange(round(seconds * RATE)) / RATE
    pulses = sum(np.cos(2 * np.pi * (110 + seed) * n * times) / n for n in range(1, 16))
    return gain * pulses / 3.4 * np.sin(np.pi * 3 * times) ** 4


def decoded(file):
    with av.open(file) as container:
        frames = list(container.decode(audio=0))
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate


@pytest.mark.parametrize(
    ("extension", "rate", "delay", "pause"),
    [
        ("m4b", 48_000, 0, 0),
        ("m4a", 22_050, 0, 0),
        ("aac", 48_000, 1024, 0),
        ("mp3", 48_000, 1105, 0),
        ("mp3", 16_000, 1105, 0),
        ("opus", 48_000, 0, 0.3),
        ("opus", 24_000, 0, 0.3),
    ],
)
def test_joins_leave_no_click_or_drift(book, extension, rate, delay, pause):
    """With no pause, they fall in the middle of one long tone."""
    sounds = np.split(sweep(9) * np.hanning(9 * RATE) ** 0.25, 9)
    if pause:
        sounds = [sound * np.hanning(RATE) for sound in sounds]
    book(sounds, f"a.{extension}", "--sample-rate", rate, "--pause", pause)
    samples, its_rate = decoded(f"a.{extension}")
    sounds = [
        np.pad(soxr.resample(sound, RATE, rate), (round(pause * rate), 0)) for sound in sounds
    ]
    wanted = soxr.resample(np.concatenate(sounds)[round(pause * rate) :], rate, its_rate)
    assert 0 <= len(samples) - delay - len(wanted) < 2 * 1152
    assert np.abs(samples[delay : delay + len(wanted)] - wanted).max() < 0.03


def test_a_long_silence_is_made_in_short_segments():
    line = timeline.Timeline(timeline.Pace(RATE, speed=1, pause=0, frame=1024, overlap=4096))
    late = Passage("Late.", "Late.", cue=CueTimes(3600, 7200, line=1))
    segments = [*line.place(Text("a", "a", (late,)), late, Path("a"), 1), *line.finish()]
    assert [each.start for each in segments] == [0, *(each.end for each in segments[:-1])]
    assert segments[-1].end == 7200 * RATE
    assert max(each.last - each.first for each in segments) < 100 * RATE
    assert sum(len(each.clips) for each in segments) == 1


def test_processes_put_every_sample_in_its_place(book, monkeypatch):
    monkeypatch.setattr(command, "usable_cores", lambda: 2)
    sounds = [sweep(0.2 + number / 100) for number in range(32)]
    book(sounds, "a.flac", "--pause", 0.1)
    wanted = np.concatenate([np.pad(sound, (RATE // 10, 0)) for sound in sounds])[RATE // 10 :]
    assert np.abs(soundfile.read("a.flac")[0] - wanted).max() < 2 / 32768
    assert seconds(index_of("a.flac.parts")[-1]["end"]) == pytest.approx(len(wanted) / RATE)


def test_the_processes_of_a_killed_command_end():
    script = (
        "import os, time\n"
        "from vllm_voxtalker.book.write.rendering import renderers\n"
        "with renderers(2) as pool:\n"
        "    print(pool.submit(os.getpid).result(), flush=True)\n"
        "    time.sleep(60)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert psutil.pid_exists(int(process.stdout.readline()))
        process.kill()
        assert process.communicate(timeout=30) == (b"", None)  # they hold the pipe while they live


@pytest.mark.parametrize(("target", "output"), [(-30, "a.wav"), (-17, "a.wav"), (-17, "a.m4b")])
def test_quiet_and_loud_passages_are_levelled_without_clipping(book, target, output):
    sounds = [syllables(3, gain, seed) for seed, gain in enumerate([0.02, 0.9, 0.3])]
    assert "LU" not in book([*sounds, np.zeros(RATE // 10)], output, "--loudness", target)
    samples = decoded(output)[0] if output == "a.m4b" else soundfile.read(output, dtype="f4")[0]
    assert loudness_of(samples, RATE) == pytest.approx(target, abs=0.5)
    assert loudness_of(samples[: 3 * RATE], RATE) == pytest.approx(target, abs=1)
    assert np.abs(soxr.resample(samples, RATE, 4 * RATE)).max() < 10 ** (-1 / 20)


def test_the_meter_reads_the_standards_tone():
    tone = np.sin(2 * np.pi * 997 * np.arange(RATE) / RATE).astype("f4")
    assert loudness_of(tone, RATE) == pytest.approx(-3.01, abs=0.05)


def test_a_loudness_out_of_reach_is_reported(book):
    assert "1 of 1 passages stay up to" in book([syllables(2, 0.3, 0)], "a.wav", "--loudness", -5)
    assert np.abs(soundfile.read("a.wav")[0]).max() <= 10 ** (CEILING_DB / 20) + 1e-4


def test_a_long_passage_gets_several_subtitles_that_keep_every_character(book):
    first = "“When a < b, the ship --> the dock & so on and on,” he said."
    second = "Nobody in the town had ever seen such a thing."
    book([sweep(9)], "a.wav", "--subtitles", "vtt", text=f"{first} {second}")
    one, two = passages("a.vtt")
    assert (one.text, two.text) == (first, second)
    assert (one.cue.start, one.cue.end, two.cue.end) == (0, two.cue.start, 9)
    assert 4.5 < one.cue.end < 6


def test_text_stays_text_in_subtitles_tags_and_the_index(book):
    said = r"=1+1 <font size=9>is</font> {\an8}two\Nor &lt; < three."
    options = "--no-markup", "--title", "A\x1b[2J\x9b\u202e\n\x07Title", "--subtitles"
    for subtitles in ("srt", "vtt"):
        book([sweep(1)], "a.m4b", *options, subtitles, text=said, reading=options[:1])
    shown = "=1+1 ＜font size=9＞is＜/font＞ ｛\\an8｝two＼Nor ＆lt; < three."
    assert Path("a.srt").read_text().splitlines()[2] == shown
    assert Path("a.vtt").read_text().splitlines()[3] == html.escape(said)
    assert index_of("a.m4b.parts")[0]["text"] == f"'{said}"
    with av.open("a.m4b") as container:
        assert container.metadata["title"] == "A [2J Title"
    assert Path("a.m4b").read_bytes().count(b"A [2J Title") == 4  # two tags, two chapter lists


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_a_subtitle_can_neither_end_its_cue_nor_drive_a_terminal(tmp_path, name):
    write_subtitles(tmp_path / name, [Subtitle(0, 1, "a\n\n\x1b\x00\ud800b")])
    assert (tmp_path / name).read_text().endswith("\na b\n\n")


@pytest.mark.parametrize(
    ("output", "seconds", "full"), [("a.m4b", 9, "a.m4b"), ("a.wav", 9, "a.wav"), ("a.wav", 30, "")]
)
def test_a_full_disk_is_named(book, voxtalker, output, seconds, full):
    """A long wav fills the temporary folder first."""
    book([sweep(seconds)], output)
    whole = Path(output).read_bytes()
    with no_file_over(20_000):
        said = voxtalker("book", "a.txt", "-o", output, *NO_ENGINE).complaint()
    assert said == f"voxtalker: {full or tempfile.gettempdir()}: File too large."
    assert Path(output).read_bytes() == whole


def test_a_second_run_on_one_output_is_refused(book, voxtalker):
    book([sweep(1)], "a.wav")
    arguments = "book", "a.txt", "-o", "a.wav", *NO_ENGINE
    with holding(Path("a.wav.parts")):
        assert "Another run is making this book" in voxtalker(*arguments).complaint()
    assert voxtalker(*arguments).status == 0


def test_an_m4b_starts_at_once_and_is_marked_as_synthetic(book):
    book([sweep(1)], "a.m4b")
    data = Path("a.m4b").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open("a.m4b", options={"export_xmp": "1"}) as container:
        assert container.metadata["comment"] == DIGITAL_SOURCE_TYPE
        (description,) = etree.fromstring(container.metadata["xmp"]).iter("{*}Description")
    assert description.values() == ["", DIGITAL_SOURCE_TYPE]


def test_an_m4b_holds_more_than_a_day_and_hundreds_of_chapters(tmp_path):
    """Each packet claims to be long, as millions of them would take a minute to write."""
    codec, count, each = PacketCodec("aac", RATE), 2**12 + 1, 2**20
    silence = codec.encode(np.zeros(4096, "f4"), 0, 0, None)[2].data
    length = count * each
    chapters = [(f"{number} " + "é" * 200, number * 60 * RATE) for number in range(300)]
    with (tmp_path / "a.m4b").open("wb") as file, Mp4Writer(file, codec, Tags(), True) as writer:
        writer.write(Packet(number * each, each, silence) for number in range(count))
        writer.finish(length, chapters)
    shown = probe(tmp_path / "a.m4b")
    assert shown["streams"][0]["duration_ts"] == length > 2**32
    *starts, continued = (float(each["start_time"]) for each in shown["chapters"])
    assert (starts, round(continued - starts[-1])) == ([*range(0, 18_000, 60)], 2**31 // RATE)
    assert shown["chapters"][-1]["tags"]["title"] == "299 " + "é" * 125
