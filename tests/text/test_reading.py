import random
import string

import pytest

from tests.text.samples import SENTENCES, count_words, repeated
from tests.text.scripts import feed, finish, parts_of, said, shown
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.markup import inlines
from vllm_voxtalker.text.pronunciation import normalising
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.reading import Haste, Reader, ReadingOptions
from vllm_voxtalker.text.script import Pause, Piece

LEXICON = Lexicon({"new york": "Noo Yawk", "red. two": "both", "SQL": "{S IY1 K W AH0 L}"})
TOKENS = [
    *("red ", "Two", " la ", "one two three four", "New ", "York", "3", "12", "$", "一二三四"),
    *("e\u0301", "\u1100\u1161", "\u0301", "\u200b", "\u200d", "क्", "😊", "¹", "•", "word " * 40),
    *(". ", ".", ",", "?", "!", "。", '"', ":", "(", ")", "(calm)", "{A B}", "[sigh]", "-" * 70),
    *(" ", "    ", "\t", "\n", "\n", "\n\n", "\r\n", "\r", "x = 1", "\\", "&", "amp;", "&#10;"),
    *("*", "**", "_", "~~", "`", "```", "# ", "#", "- ", "---", "===", "> ", "1. ", "|", "|-|-|"),
    *("[", "]", "](", "](http://a.b)", "![", "[1]", "[^a]", "[x] ", "【1†a】", "http://a.b"),
    *("<", ">", "<b>", "<p>", "<a ", "b=c", "<think>", "</think>", "<!--", "-->", "<http://a.b>"),
    *(
        "<|im_start|>",
        "user",
        "<|channel|>analysis",
        "<|message|>",
        "<|end|>",
        "[THINK]",
        "[/THINK]",
    ),
    *("\ue200cite\ue202a", "\ue201", ":contentReference[oaicite:0]", "{index=0}", "<sup>2</sup>"),
    *("~~~", "~~~py", "$$", "\\(", "\\)", "x^2", "✅", "<sup>", "</sup>", "<spell>", "</spell>"),
    *(
        "<tool_call>",
        "</tool_call>",
        '{"a": 1}',
        "[a]: /b",
        "*Waves* ",
        "<pre>",
        "<code>",
        "</pre>",
    ),
    *('<voice name="a">', "</voice>", "<break/>", "[pause:1s]", "<sub alias='x y'>z</sub>"),
]


def live(granularity="sentence", **options):
    return Reader(ReadingOptions(**options), granularity)


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_arrive_one_by_one(language):
    reader = live()
    assert shown(feed(reader, repeated(language, 3), 45)) == [SENTENCES[language]] * 2
    assert shown(finish(reader, 45)) == [SENTENCES[language]]


@pytest.mark.parametrize(
    ("text", "piece"),
    [
        ("The car is very red. ", "The car is very red."),
        ("The **car** is [very](a) `red`. ", "The car is very red."),
        ("Is 3 * 4 < max_n [sigh] & so? ", "Is 3 * 4 < max_n [sigh] & so?"),
        ("# The plan\n", "The plan."),
        ("Follow these steps:\n1. Open the page.\n", "Follow these steps: 1. Open the page."),
        ("Follow these steps:\n120. Open the page.\n", "Follow these steps: 120. Open the page."),
        ("Wait<break/>", "Wait"),
    ],
)
def test_piece_comes_with_the_character_that_ends_it(text, piece):
    reader = live(lexicon=Lexicon({"very big": "huge"}))
    assert feed(reader, text[:-1]) == []
    assert shown(feed(reader, text[-1])) == [piece]
    assert reader.pending == 0


@pytest.mark.parametrize(
    ("granularity", "early", "rest"),
    [
        ("none", [], ["Hi. One two three, four five six seven. Bye."]),
        ("sentence", ["Hi. One two three, four five six seven."], ["Bye."]),
        ("clause", ["Hi. One two three,", "four five six seven."], ["Bye."]),
    ],
)
def test_granularity(granularity, early, rest):
    text = "(A calm, low and steady voice. Slow) Hi. One two three, four five six seven. Bye."
    reader = live(granularity)
    assert (shown(feed(reader, text)), shown(finish(reader))) == (early, rest)
    assert reader.description == "A calm, low and steady voice. Slow"


def test_quotation_keeps_its_speaker():
    early = feed(live(), '"Is that really you?" she asked. Then')
    assert shown(early) == ['"Is that really you?" she asked.']


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    "text", ["好的。今天的天气非常好，我们去公园吧。谢谢。", "The car is very red. Thank you!"]
)
def test_tiny_last_sentence_joins_the_one_before(text, normalize):
    reader = live(normalize=normalize)
    assert shown(feed(reader, [text]) + finish(reader)) == [text]


@pytest.mark.parametrize("is_hurried", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "我们去公园散步吧。\n\n谢谢。",
        "今天的天气非常好，我们一起去公园散步吧，然后再去吃饭好不好。谢谢。",
        "The car is very red.\n\nThank you!",
    ],
)
def test_tiny_last_sentence_of_a_message_is_joined_as_in_a_whole_text(text, is_hurried):
    reader = live()
    parts = feed(reader, [text], 18)
    if is_hurried:
        reader.hurry(Haste.SENTENCES)
        parts += feed(reader, [""], 18)
    assert shown(parts + finish(reader, 18)) == shown(finish(Reader.of(text, ReadingOptions()), 18))


@pytest.mark.parametrize("opening", ["", "(", "*", "**", "`", "[", "[a](", "<a b='", "a | ", "{"])
def test_open_mark_holds_back_a_bounded_length(opening):
    reader = live()
    pieces = feed(reader, [opening] + ["word "] * (220 if opening == "(" else 90), 12)
    assert reader.pending < 100
    assert all(count_words(piece.text) <= 12 for piece in pieces)


def test_size_depends_on_the_voice_and_may_change():
    reader = Reader.of("word " * 24 + '<voice name="ann">' + "word " * 12, ReadingOptions())
    while reader.step():
        assert reader.take(lambda voice: 30) is None
    assert reader.voices == ["ann"]
    first = reader.take(lambda voice: 8)
    rest = reader.read({None: 16, "ann": 6}.get)
    assert [len(piece.text.split()) for piece in (first, *rest)] == [8, 16, 6, 6]


def test_words_keep_their_place():
    text = (
        "\ufeff# Cafe\u0301\r\n1. **Use** [SQL](a), <sub alias='b c'>BC</sub> in New\n york for $5!"
    )
    parts = parts_of(text, lexicon=LEXICON, normalize=True)
    words = [word for part in parts if isinstance(part, Piece) for word in part.words()]
    assert [(word.text, text[word.start : word.end]) for word in words[:1] + words[2:]] == [
        *(("Café.", "Cafe\u0301"), ("Use", "Use"), ("{S IY1 K W AH0 L},", "SQL")),
        *(("b", "BC"), ("c", "BC"), ("in", "in"), ("Noo", "New\n york"), ("Yawk", "New\n york")),
        *(("for", "for"), ("five", "$5"), ("dollars!", "$5!")),
    ]


def test_smaller_pieces_keep_their_places():
    text = "**你好**，“世界” " + "and *so* on " * 4
    (piece,) = parts_of(text)
    pieces = piece.split(6)
    assert len(pieces) > 1
    assert [word for piece in pieces for word in piece.words()] == piece.words()
    assert [text[start:end] for _, start, end in piece.words()[:4]] == ["你", "好", "“世", "界”"]


def test_phrase_and_number_wait_until_they_are_complete():
    reader = live(lexicon=LEXICON, normalize=True)
    parts = feed(reader, ["We saw it all in red. ", "Two of us paid $1", "2 in New ", "York"])
    assert shown(parts + finish(reader)) == [
        "We saw it all in both of us paid twelve dollars in Noo Yawk"
    ]


def test_normalising_is_done_as_pieces_are_taken(monkeypatch):
    seen, find_edits = [], normalising.find_edits
    monkeypatch.setattr(
        normalising, "find_edits", lambda text, at: seen.append(text[at:]) or find_edits(text, at)
    )
    reader = Reader.of("We have 12 of them. " * 500, ReadingOptions(normalize=True))
    assert next(reader.read(lambda voice: 30)).text.startswith("We have twelve of them.")
    assert len("".join(seen)) < 600


def heard(fragments, granularity, options):
    """The description, omissions, pauses, and each spoken character with its voice and span."""
    reader = live(granularity, **options)
    try:
        parts = feed(reader, fragments) + finish(reader)
    except InvalidRequestError as error:
        return str(error).rpartition(" at character ")[2]
    sounds = [reader.description, reader.omissions]
    for part in parts:
        if isinstance(part, Pause):
            sounds.append(part)
            continue
        assert count_words(part.text) <= 30 and part.text == part.text.strip()
        places = zip(part.text, part.source.starts, part.source.ends, strict=True)
        sounds += [(part.voice, *place) for place in places if place[0].isalnum()]
    return sounds


@pytest.mark.parametrize("seed", range(8))
def test_fragmentation_changes_nothing(seed):
    chance = random.Random(seed)
    options = [{"markup": False}, {"lexicon": LEXICON}, {"lexicon": LEXICON, "normalize": True}]
    options = options[seed] if seed < len(options) else {}
    for _ in range(50):
        tokens = chance.sample(TOKENS, chance.choice([8, 25, len(TOKENS)]))
        text = "".join(chance.choices(tokens, k=chance.choice([8, 30])))
        cuts = sorted(chance.choices(range(len(text)), k=len(text) // 4))
        fragments = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        # Live text looks for the end of a block only so far.
        whole = heard([text], "none" if len(text) < 300 else "sentence", options)
        assert heard(text, "sentence", options) == whole, text
        assert heard(fragments, "clause", options) == whole, text


def test_any_nesting_of_marks_keeps_the_words_and_their_places():
    chance = random.Random(0)
    inline = ["**{}**", "_{}_", "~~{}~~", "{} 😊", "{}[^1]", "<b>{}</b>", "{} ![a](b)", "{}"]
    blocks = ["# {}\n", "- {}\n", "> {}\n\n", "{}.\n\n", "| {} |\n\n", "[{}](a_b)\n\n", "{}\n---\n"]
    for _ in range(60):
        words = ["".join(chance.choices(string.ascii_lowercase, k=5)) for _ in range(18)]
        text = ""
        for first, second, third in zip(words[::3], words[1::3], words[2::3], strict=True):
            outer, inner = chance.sample(inline, 2)
            text += chance.choice(blocks).format(
                outer.format(f"{first} {inner.format(second)} {third}")
            )
        pieces = [part for part in parts_of(text) if isinstance(part, Piece)]
        found = [word for piece in pieces for word in piece.words()]
        assert [word.text.rstrip(".") for word in found] == words, text
        assert [text[word.start : word.end].rstrip(".") for word in found] == words, text


@pytest.mark.parametrize(
    "unit", [". ", "*a ", "*a* ", "[", "[a](", "*[`a` ", "<a ", "> ", "\u0301", "(aa)", "\n", "a"]
)
def test_hostile_text_is_read_in_bounded_steps(unit, monkeypatch):
    parsed, find_marks = [], inlines.find_marks
    monkeypatch.setattr(inlines, "find_marks", lambda text: parsed.append(text) or find_marks(text))
    text = unit * (2400 // len(unit)) + "one"
    reader = live()
    reader.feed(text)
    unread = [reader.pending]
    while reader.step():
        while reader.take(lambda voice: 30):
            pass
        unread.append(reader.pending)
    assert len(unread) >= len(text) // 128
    assert unread[-1] < 800
    assert max(map(len, parsed), default=0) <= 301 and len("".join(parsed)) <= 5 * len(text)
    assert finish(reader)


def test_endless_punctuation_is_cut_short():
    assert len(said(". " * 2000 + "one")) < 80
