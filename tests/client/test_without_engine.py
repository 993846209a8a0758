"""What the command does before, or without, any engine or server."""

import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.client.running import COMMAND, run_apart
from vllm_voxtalker.client.files import expand_wildcards, remove_abandoned, replacing

COMMANDS = ["say", "book", "voices", "bench", "load", "real-weights"]
COMMANDS += [f"voices {action}" for action in ("list", "add", "design", "delete")]
HEAVY = {"torch", "vllm", "transformers", "aiohttp", "httpx", "pydantic"}


def test_no_help_imports_anything_heavy():
    script = (
        "import contextlib, sys\n"
        "from vllm_voxtalker.entrypoints.cli.main import main\n"
        f"for command in {COMMANDS}:\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main([*command.split(), '--help'])\n"
        "print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(f"usage: voxtalker {command} [-h]" in output for command in COMMANDS)
    assert not HEAVY & set(output.splitlines()[-1].split())


def test_the_script_and_the_module_are_one_command():
    done, imported = run_apart("--help")
    assert done.stdout == subprocess.check_output([COMMAND, "--help"])
    assert "argparse" in imported
    assert not HEAVY & imported


@pytest.fixture
def closed_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("say Red", 2, "-o/--output"),
        ("say Red -o a.wav --speed 9", 2, "--speed: must be from 0.25 to 4"),
        ("say Red -o a.wav --url localhost:80", 2, "is not a URL"),
        ("say Red -o a.wav --url URL --voices-folder v", 2, "can't change the server"),
        ("say -f red.txt -o a.wav --encoding hex", 2, "no text encoding 'hex'"),
        ("say caf\udce9 -o a.wav", 2, "the text is not UTF-8"),
        ("bench URL clients:1:ogg", 2, "'ogg' is none of raw, pcm"),
        ("bench URL clients:0", 2, "none of clients:N"),
        ("say Red -o a.m4a", 1, "no format for .m4a"),
        ("say Red -o a.opus --sample-rate 44100", 1, "opus can't carry 44100 Hz"),
        ("say Red -o missing/a.wav", 1, "missing: No such file or directory"),
        ("say Red -o .", 1, "Is a directory"),
        ("say ... --no-markup -o a.wav", 1, "nothing to say"),
        ("say [pause:99s] -o a.wav", 1, "10 s"),
        ("say Red --lexicon missing.txt -o a.wav", 1, "Can't read the lexicon missing.txt"),
        ("say -f missing.txt -o a.wav", 1, "missing.txt: No such file"),
        ("say -f latin.txt -o a.wav", 1, "with --encoding"),
        ("say Red -o a.wav --ref-audio red.txt", 1, "red.txt: The clip is not audio"),
        ("say Red -o a.wav --model ./missing", 1, "no checkpoint folder ./missing"),
        ("serve ./missing --host 127.0.0.1", 1, "no checkpoint folder ./missing"),
        ("say Red -o a.wav --url URL", 1, "The request to http://127.0.0.1"),
        ("book red.txt latin.txt -o a.wav", 1, "latin.txt is not text in UTF-8 or UTF-16"),
        ("book red.txt -o -", 1, "give a file or a folder/"),
        ("book red.txt ./red.txt -o out/", 1, "would both be out/red.wav"),
        ("bench URL poisson:50", 1, "poisson:50 failed at http://127.0.0.1"),
        ("load URL --sentences latin.txt", 1, "with --encoding"),
        ("voices design default Gruff", 1, "is reserved"),
        ("voices delete nova", 1, "no uploaded voice named 'nova'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(voxtalker, closed_url, arguments, status, said):
    Path("red.txt").write_text("Red.")
    Path("latin.txt").write_text("Un café.", "cp1252")
    assert said in voxtalker(*arguments.replace("URL", closed_url).split()).complaint(status)
    assert {file.name for file in Path().iterdir()} == {"red.txt", "latin.txt"}


@pytest.mark.parametrize("command", ["serve {} --host 127.0.0.1", "say Red -o a.wav --model {}"])
def test_a_trainers_folder_that_is_no_model_names_the_one_to_give(voxtalker, command):
    Path("out/latest").mkdir(parents=True)
    assert "such as out/latest." in voxtalker(*command.format("out").split()).complaint()
    Path("out/latest/lora_config.json").touch()
    for folder in ("out", "out/latest"):
        complaint = voxtalker(*command.format(folder).split()).complaint()
        assert "--lora-modules NAME=out/latest`" in complaint


def test_the_real_weights_check_reports_what_it_lacks(voxtalker):
    Path("empty.txt").touch()
    status, report, _ = voxtalker("real-weights", ".", "--sentences", "empty.txt")
    assert (status, report.splitlines()[0]) == (1, "FAIL whole run: empty.txt holds no sentence.")


def test_voices_are_added_listed_and_deleted_in_the_servers_default_folder(voxtalker):
    soundfile.write("hum.flac", 0.3 * np.sin(np.arange(8_000) / 6), 8_000)
    added = voxtalker("voices", "add", "Nova", "hum.flac", "--consent", "x", "--ref-text", "Hm.")
    assert added.status == 0
    assert len(list(Path("data/vllm-voxtalker/voices/uploaded").iterdir())) == 1

    def nova():
        rows = voxtalker("voices", "list").out.splitlines()
        (row,) = (row.split() for row in rows if row.lower().startswith("nova"))
        return row[:3]

    assert nova() == ["Nova", "stored", "Hm."]
    assert voxtalker("voices", "delete", "NOVA").status == 0
    assert nova() == ["nova", "built", "in"]


@pytest.mark.parametrize(
    ("clip", "options", "said"),
    [
        ("hum", ["--consent", " "], "needs its speaker's consent"),
        ("hum", ["--consent", "x" * 4097], "consent must have at most 4096"),
        ("hum", ["--ref-text", "x" * 4097], "ref_text must have at most 4096"),
        ("hum", ["--description", "x" * 4097], "description must have at most 4096"),
        ("large", [], "too large"),
        ("ultrasound", [], "silent"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_voice_added_with_no_server_has_the_servers_limits(voxtalker, clip, options, said):
    def fading(hertz, seconds):
        times = np.arange(seconds * 96_000) / 96_000
        return 0.3 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))

    samples = fading(30_000 if clip == "ultrasound" else 200, 45 if clip == "large" else 1)
    soundfile.write("clip.wav", np.stack([samples] * 2, axis=1), 96_000, "FLOAT")
    result = voxtalker("voices", "add", "ann", "clip.wav", "--consent", "given", *options)
    assert said in result.complaint()
    assert not list(Path().rglob("*.voice"))


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_bytes(b"old")
    file.chmod(0o640)
    link.symlink_to(file)
    with pytest.raises(KeyboardInterrupt), replacing(link) as new:
        new.write(b"ne")
        new.flush()
        raise KeyboardInterrupt
    assert (file.read_bytes(), set(tmp_path.iterdir())) == (b"old", {file, link})
    with replacing(link) as new:
        new.write(b"new")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o640)
    assert link.is_symlink()


def test_only_a_killed_commands_unfinished_files_are_removed(tmp_path):
    (tmp_path / ".voxtalker-0.partial").touch()
    with replacing(tmp_path / "file"):
        remove_abandoned(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


def test_wildcards_are_expanded_in_order_and_brackets_are_not(tmp_path):
    files = [tmp_path / f"[draft] {number}.txt" for number in (1, 2, 3)]
    for file in reversed(files):
        file.touch()
    assert expand_wildcards(tmp_path / "[draft] *.txt") == files
    assert expand_wildcards(tmp_path / "*.md") == [tmp_path / "*.md"]


@pytest.mark.parametrize("command", ["say -f", "book"])
def test_an_input_is_not_overwritten_under_another_of_its_names(voxtalker, closed_url, command):
    """A hard link stands in for a disk that ignores case."""
    Path("FILM.SRT").write_text("1\n00:00:00,000 --> 00:00:01,000\nRed.\n")
    Path("film.srt").hardlink_to("FILM.SRT")
    options = "FILM.SRT", "-o", "film.wav", "--subtitles", "--url", closed_url
    assert "would be overwritten" in voxtalker(*command.split(), *options).complaint()


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as file:
            file.write(b"audio")
        assert reader.read() == b"audio"
