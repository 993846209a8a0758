"""Runs the command, in this process or in one of its own."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import soundfile

from tests.support.tiny import hear
from vllm_voxtalker.entrypoints.cli.main import main

COMMAND = str(Path(sys.executable).with_name("voxtalker"))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def complaint(self, status=1):
        assert (self.status, self.out) == (status, "")
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def voxtalker(capsys, tmp_path, monkeypatch):
    """Works in an empty folder, which also holds the default voices folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("VLLM_API_KEY", raising=False)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run


def run_apart(*arguments, input=b""):
    """The process, and the packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "vllm_voxtalker", *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, check=False)
    lines = [line for line in done.stderr.decode().splitlines() if line.startswith("import time:")]
    return done, {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@contextmanager
def no_file_over(size):
    """Writes fail as on a full disk, with an error that names no file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def hear_file(file):
    return hear(*soundfile.read(file, dtype="float32"))
