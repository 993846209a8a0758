"""No word is lost unseen: each is said or is in an omission, and none fuses with another."""

import random
import re

import pytest

from tests.text.scripts import feed, finish, shown
from tests.text.test_reading import TOKENS
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.markup.cursor import MAX_KEPT
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece

SENTENCE = "The train left at noon. "
# In these, {s} stands for a word that is said, and {o} for one that is left out.
INLINE = [
    *("{s}", "{s}.", "**{s} _{s}_**", "`{s}`", "~~{s}~~{s}", "{s}😊{s}", "{s}<br>{s}", "({s})"),
    *("[{s}]({o})[{s}]({o})", "{s}![{o}]({o}){s}", "{s}[^{o}]{s}", "{s}<!-- {o} -->{s}"),
    *("<td>{s}</td><td>{s}</td>", "[{s}]", "{s} * {s}", "{s} | {s}", "${s}", "{s}&nbsp;{s}"),
    *('{s}<tool_call>["{o}"]</tool_call>{s}', "{s}.<think>{o}</think>{s}", "{s} <think> {s}"),
]
BLOCKS = [
    *("{i} {i}", "# {i}", "- {i}\n- {i}", "> {i}\n> {i}", "| {i} | {i} |", "{i}\n~~~\n{i}", "~~~"),
    *("    {s} {s}\n    ${s}", "```{o}\n{o}\n\n{o}\n```", "<!--\n{o}\n\n{o}\n-->", "{s}\n==="),
]
UNCLOSED = [
    *("<think>", "Go. <think>", "<tool_call>", '<tool_call>{"a": 1}', "<!--", "Go <!--", "<pre>"),
    *("```\n", "```py\n", "~~~\n", "~~~py\n", "<script>", "<style>", "<details type='reasoning'>"),
    *("<a b='", "[a](https://", "![", "[a]: /b ", "$", "$$", "\\[", "`", "**", "(", "<spell>"),
]


def run(text, granularity="none", step=None):
    reader = Reader(ReadingOptions(), granularity)
    step = step or len(text)
    parts = feed(reader, [text[at : at + step] for at in range(0, len(text), step)])
    return reader, [part for part in parts + finish(reader) if isinstance(part, Piece)]


def omitted(reader, text):
    return [(text[slice(*span)], reason) for span, reason in reader.omissions]


@pytest.mark.parametrize(
    ("left_out", "reason", "text"),
    [
        ("(calm)", "description", "{}Go."),
        ("```py\nx\n```", "code", "Go.\n{}"),
        ("    x = f(1)", "code", "Go.\n\n{}\n"),
        ("<think>a\n\nb</think>", "reasoning", "{}Go."),
        ('<details type="reasoning" done="true">a</details>', "reasoning", "{}\nGo."),
        ('<tool_call>{"name": "' + "a " * 300 + '"}</tool_call>', "tool call", "Go {}."),
        ("<!-- a -->", "comment", "Go {}."),
        ("[12]", "note", "Go.{}"),
        ("¹²", "note", "Go.{}"),
        ("\ue200cite\ue202turn0search1\ue202turn0news2\ue201", "note", "Go. {}"),
        (":contentReference[oaicite:0]{index=0}", "note", "Go.{}"),
        ("[Pg xii]", "page number", "{}\nGo."),
        ("[Illustration]", "image", "Go.\n\n{}"),
        ("[THINK]" + "a " * 300 + "[/THINK]", "reasoning", "{}Go."),
        ("<|channel|>analysis<|message|>" + "a " * 300 + "<|end|>", "reasoning", "{}Go."),
        ("<|start|>assistant<|channel|>final<|message|>", "markup", "{}Go."),
        (
            "<|channel|>commentary to=f.g <|constrain|>json<|message|>{}<|call|>",
            "tool call",
            "{}Go.",
        ),
        ("](https://example.com)", "link", "[Go{}."),
        ("![a](b)", "image", "Go {}."),
        ("<br>", "markup", "Go.{}"),
        ("[pause:1s]", "direction", "Go.{}"),
        ('<volume ratio="0.5"/>', "unsupported direction", "{}Go."),
        ('<speed ratio="2"/>', "unsupported direction", "{}Go."),
        ('<emotion value="sad"/>', "unsupported direction", "{}Go."),
    ],
    ids=range(24),
)
@pytest.mark.parametrize(("granularity", "step"), [("none", None), ("sentence", 1)])
def test_an_omission_has_its_place_and_reason(left_out, reason, text, granularity, step):
    text = text.format(left_out)
    reader, pieces = run(text, granularity, step)
    assert (shown(pieces), omitted(reader, text)) == (["Go."], [(left_out, reason)])


@pytest.mark.parametrize("seed", range(6))
def test_every_letter_is_said_or_omitted(seed):
    chance = random.Random(seed)
    for _ in range(60):
        text = "".join(chance.choices(chance.sample(TOKENS, 20), k=30))
        try:
            reader, pieces = run(text, *chance.choice([("none", None), ("sentence", 3)]))
        except InvalidRequestError:
            continue
        spans = [span for span, _ in reader.omissions]
        assert spans == sorted(spans)
        for piece in pieces:
            spans += zip(piece.source.starts, piece.source.ends, strict=True)
        seen = {at for span in spans for at in range(*span)}
        assert {at for at, letter in enumerate(text) if letter.isalnum()} <= seen, text


@pytest.mark.parametrize("seed", range(6))
def test_words_are_said_in_order_and_apart(seed):
    chance = random.Random(seed)

    def fill(slot):
        if slot[1] == "i":
            return re.sub("{(.)}", fill, chance.choice(INLINE))
        return f"{slot[1]}q{chance.randrange(10**6):06}"

    for _ in range(25):
        text = re.sub("{(.)}", fill, "\n\n".join(["Go.", *chance.choices(BLOCKS, k=6)]))
        for way in ("none", None), ("sentence", chance.randint(1, 9)):
            reader, pieces = run(text, *way)
            left_out = " ".join(each for each, _ in omitted(reader, text))
            for kind, found in ("s", " ".join(shown(pieces))), ("o", left_out):
                assert re.findall(r"\w*q\d\w*", found) == re.findall(kind + r"q\d+", text), text


@pytest.mark.parametrize("opener", UNCLOSED)
def test_a_mark_that_never_closes_hides_nothing(opener):
    text = opener + SENTENCE * 60
    for way in ("none", None), ("sentence", 7):
        assert " ".join(shown(run(text, *way)[1])).count(SENTENCE.strip()) == 60


@pytest.mark.parametrize("opener", UNCLOSED)
def test_only_opening_reasoning_and_backticks_hold_live_text_back(opener):
    reader = Reader(ReadingOptions(), "sentence")
    early = feed(reader, [opener, *[SENTENCE] * 60])
    holds = opener in ("<think>", "<details type='reasoning'>", "```\n", "```py\n")
    assert (early == []) == holds
    assert reader.pending < 100


def test_a_long_block_is_hidden_in_a_whole_text():
    text = f"Go. <think>{SENTENCE * 2000}</think> <!--{SENTENCE * 50}--> On."
    assert shown(finish(Reader.of(text, ReadingOptions()))) == ["Go. On."]


def test_live_text_keeps_a_bounded_part_of_an_open_block():
    text = "<think>" + SENTENCE * (2 * MAX_KEPT // len(SENTENCE))
    reader, pieces = run(text, "sentence", 1000)
    assert (pieces, omitted(reader, text)) == ([], [(text, "reasoning")])


def test_text_that_was_held_back_is_read_in_bounded_steps():
    reader = Reader.of("```\n" + SENTENCE * 400, ReadingOptions())
    read = 0
    while reader.step():
        assert len(reader.unsaid) - read < 600
        read = len(reader.unsaid)
    assert read > len(SENTENCE) * 380
