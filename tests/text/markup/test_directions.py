import math

import pytest

from tests.text.scripts import parts_of, read
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Pause


@pytest.mark.parametrize(
    ("direction", "seconds"),
    [
        ("[pause:2s]", 2),
        ("[Pause 250 ms]", 0.25),
        ("[pause]", 0.5),
        ('<break time="750ms"/>', 0.75),
        ("<break\n time='1.5s' ></break>", 1.5),
        ('<break strength="x-strong"/>', 1),
        ("[pause:10s] [pause:.5s]", 10.5),
        ("\n\n---\n[pause:100ms]\n\n", 0.1),
    ],
)
def test_stated_pause_is_exact(direction, seconds):
    red, pause, blue = parts_of(f"Red. {direction} Blue.")
    assert (red.text, pause, blue.text) == ("Red.", Pause(seconds, is_exact=True), "Blue.")


@pytest.mark.parametrize(
    ("written", "script"),
    [
        ("[pause:1s]a[pause:2s], b[pause:3s]", [1, "a", 2, "b", 3]),
        ("[pause:1s]", [1]),
        ("**a [pause:1s] b** `[pause:x]`", ["a", 1, "b [pause:x]"]),
        (
            'a <voice name="ann">b <voice name="bo">c</voice> d</voice> e <voice name="bo">f',
            ["a", "ann: b", "bo: c", "ann: d", "e", "bo: f"],
        ),
        (
            '<?xml version="1.0"?>\n<speak>\n <voice name="ann">hi</voice>\n\n    x = 1</speak>',
            ["ann: hi", 0.5, "x = 1"],
        ),
        ('The <sub alias="W &amp; C">W3C</sub>.', ["The W & C."]),
        (
            '<speak><s>a <prosody rate="slow">b</prosody></s><s>c</s> <new>d</new><mark name="e"/>',
            ["a b c d"],
        ),
    ],
)
def test_directions(written, script):
    assert read(written) == script


@pytest.mark.parametrize(
    ("direction", "cause"),
    [
        ("[pause:2]", "a number with s or ms"),
        ("[pause:-1s]", "a number with s or ms"),
        ('<break time="nans"/>', "a number with s or ms"),
        ('<break time="10001ms"/>', "10 s at most"),
        ('<break tim="1s"/>', "takes a time"),
        ('<break time="1s" and on', "never ends"),
        ("[pause:1s and on", "never closes"),
        ("<voice>a</voice>", "needs a name"),
        ('<sub alias="">a</sub>', "needs an alias"),
        ('<sub alias="a">b', "no </sub>"),
    ],
)
def test_bad_value_is_refused_before_any_piece(direction, cause):
    reader = Reader.of("Some words here. " * 20 + direction, ReadingOptions())
    with pytest.raises(InvalidRequestError, match=f"at character 341, but .*{cause}") as refusal:
        next(reader.read(lambda voice: 30))
    assert refusal.value.param == "input"


def test_totals_are_bounded():
    assert read("[pause:10s]" * 60) == [600]
    with pytest.raises(InvalidRequestError, match="600 s at most"):
        read("[pause:10s]a" * 61)
    assert read("[pause:10s]" * 61, max_total_pause_seconds=math.inf) == [610]
    with pytest.raises(InvalidRequestError, match="32 voices at most"):
        read("".join(f'<voice name="v{number}">a</voice>' for number in range(33)))
