"""The commands in an environment with only what macOS gets, and without the calls Windows lacks.

With LAPTOP_COMMAND set, that is run instead: `wine python.exe -m vllm_voxtalker`, for one.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import av
import pytest
import soundfile

from tests.client.running import Result, hear_file
from tests.entrypoints.api import KEY
from tests.release.packaging import ROOT, resolve, uv

pytestmark = pytest.mark.slow

NO_POSIX = """
import os, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in ("fork", "killpg", "nice", "sched_getaffinity", "O_DIRECTORY"):
    delattr(os, name)
for name in ("SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE", "SIGUSR1"):
    delattr(signal, name)
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    if given := os.environ.get("LAPTOP_COMMAND"):
        return shlex.split(given)
    venv = tmp_path_factory.mktemp("laptop")
    versions = resolve("aarch64-apple-darwin", "{}.{}".format(*sys.version_info))
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--no-deps", ROOT, *map("==".join, versions.items()))
    (site,) = venv.glob("lib/*/site-packages")
    (site / "no_posix.py").write_text(NO_POSIX)
    (site / "no_posix.pth").write_text("import no_posix")
    return [venv / "bin" / "voxtalker"]


@pytest.fixture
def laptop(command, tmp_path, monkeypatch):
    """Its pipes have the code page of an American Windows."""
    monkeypatch.chdir(tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"VLLM_API_KEY": KEY, "PYTHONIOENCODING": "cp1252"}

    def run(*arguments, input=b""):
        done = subprocess.run([*command, *arguments], input=input, capture_output=True, env=env)
        return Result(done.returncode, done.stdout.decode("latin-1"), done.stderr.decode("cp1252"))

    return run


@pytest.fixture
def remote(laptop, api):
    def run(*arguments, **options):
        result = laptop(*arguments, "--url", api.server.url, **options)
        assert result.status == 0, result.err
        return result.out

    return run


def test_say(remote):
    Path("红.wav").write_bytes(b"old")
    remote("say", "Red blue.", "--seed", "1", "-o", "红.wav", "--subtitles")
    assert hear_file("红.wav").words == ["red", "blue"]
    assert "Red blue." in Path("红.srt").read_text()
    piped = remote("say", "--seed", "1", "-o", "-", input=b"Tiger.\r\n")
    Path("piped.wav").write_bytes(piped.encode("latin-1"))
    assert hear_file("piped.wav").words == ["tiger"]


def test_voices(remote, low):
    soundfile.write("clip.wav", low, 48_000)
    try:
        remote("voices", "add", "小红", "clip.wav", "--consent", "synthetic")
        assert r"\u5c0f\u7ea2" in remote("voices", "list")
    finally:
        remote("voices", "delete", "小红")
    assert r"\u5c0f\u7ea2" not in remote("voices", "list")


def test_a_book_is_made_in_several_processes_and_resumed(remote):
    """Its passages are alike, so that only two are said."""
    Path("book.md").write_text("# Red\n\n" + "Blue.\n\n" * 32)
    remote("book", "book.md", "-o", "book.m4b", "--seed", "1", "--loudness", "-19")
    with av.open("book.m4b") as book:
        assert [chapter["metadata"]["title"] for chapter in book.chapters()] == ["Red"]
        assert book.duration > 32 * 0.5 * av.time_base

    Path("book.md").write_text("Red blue tiger.")
    (abandoned := Path(".voxtalker-0.partial")).touch()
    remote("book", "book.md", "-o", f"chapters{os.sep}", "--seed", "1", "--voice", "nova")
    assert hear_file("chapters/book.wav").words == ["red", "blue", "tiger"]
    remote("book", "book.md", "-o", "book.m4b", "--seed", "1")
    assert not abandoned.exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("say Red -o a.wav", "`say` needs a server: give its --url"),
        ("book a.txt -o a.wav", "`book` needs a server: give its --url"),
        ("voices list", "`voices` needs a server: give its --url"),
        ("serve", "`serve` needs Linux and vLLM"),
        ("tune", "`tune` needs Linux and vLLM"),
        ("bench http://127.0.0.1:1 clients:1", "`bench` needs Linux and vLLM"),
        ("load http://127.0.0.1:1", "`load` needs Linux and vLLM"),
        ("real-weights .", "`real-weights` needs Linux and vLLM"),
    ],
)
def test_everything_else_says_what_it_needs(laptop, arguments, said):
    assert said in laptop(*arguments.split()).complaint()
