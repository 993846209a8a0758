"""The offline examples, run as scripts. `LLM(...)` gives them the engine that is already up."""

import runpy
from pathlib import Path

import pytest
import soundfile

from tests.support.tiny import TINY, hear

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(llm, monkeypatch):
    def run(example, *arguments):
        monkeypatch.setattr("vllm.LLM", {TINY: llm}.__getitem__)
        options = ["--model", TINY, "--seed", "0"]
        monkeypatch.setattr("sys.argv", [example, *map(str, arguments), *options])
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")

    return run


def test_offline_batch(run, tmp_path):
    folder = tmp_path / "new"
    run("offline_batch.py", "(low voice)Red blue.", "(high voice)Tiger.", "--folder", folder)
    assert hear(*soundfile.read(folder / "0.wav")) == (["red", "blue"], ["low", "low"])
    assert hear(*soundfile.read(folder / "1.wav")) == (["tiger"], ["high"])


def test_narrate_file(run, clips, tmp_path):
    text, clip, out = (tmp_path / name for name in ("text.txt", "clip.wav", "out.wav"))
    text.write_text("Red ocean.\n")
    soundfile.write(clip, clips["high"].samples, clips["high"].sample_rate)
    run("narrate_file.py", text, out, "--ref-audio", clip)
    assert hear(*soundfile.read(out)) == (["red", "ocean"], ["high", "high"])
