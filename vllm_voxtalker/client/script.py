"""The script of a dry run: what would be said, as Markdown that is read as the same passages.

A text is written in the plainest way, and read back. Where that gives other cuts or pauses, a
`<break>` of the same length states them.
"""

import html
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

from vllm_voxtalker.client.files import STANDARD_OUTPUT, replacing
from vllm_voxtalker.client.manuscript import Gap, Passage, Text
from vllm_voxtalker.client.outcome import tell
from vllm_voxtalker.client.subtitles import clock
from vllm_voxtalker.text.cuts.weighing import WORD, weigh_stretch
from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.markup.directions import MAX_PAUSE_SECONDS
from vllm_voxtalker.text.markup.escaping import escape
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.text.prose import missing_stop
from vllm_voxtalker.text.script import HEADING_PAUSE, LINE_PAUSE, PARAGRAPH_PAUSE, RULE_PAUSE
from vllm_voxtalker.text.splitting import ends_in_stop, is_tiny

WORDS_A_MINUTE = 150

_LINE, _PARAGRAPH, _HEADING, _RULE = (
    Gap(pause.seconds / PARAGRAPH_PAUSE.seconds)
    for pause in (LINE_PAUSE, PARAGRAPH_PAUSE, HEADING_PAUSE, RULE_PAUSE)
)
_SEPARATORS = {Gap(): " ", _LINE: "\n", _RULE: "\n\n* * *\n\n"}
_ATTEMPTS = 6
_MOST_IN_A_TAG = 200
_NOT_LETTERS = re.compile(r"[\W_]+")


def marker(kind: str, value: str) -> str:
    """What a book has and Markdown can't say: a `file`, a `cue`, or a `chapter`'s title."""
    return f"<!-- voxtalker {kind}: {html.escape(printable(value), quote=False)} -->\n"


class ScriptWriter:
    """
    Args:
        read: Reads a script as the command would.
        pause: The seconds between paragraphs.
        respell: Finds what the options will replace in a passage, to be shown as aliases.
    """

    def __init__(
        self,
        read: Callable[[str], Sequence[Passage]],
        pause: float,
        respell: Callable[[str], Iterable[Edit]] = lambda _: (),
    ) -> None:
        self._read, self._pause, self._respell = read, pause, respell

    def write(self, text: Text) -> str:
        opening = f"({text.description})\n\n" if text.description else ""
        if not text.passages or text.passages[0].cue:
            cues = "".join(map(self._cue, text.passages)).removesuffix("\n")
            return cues + (_break(text.closing_seconds) + "\n") * bool(text.closing_seconds)
        stated: set[int] = set()  # the passages whose gap is written as a break
        for _ in range(_ATTEMPTS):
            script = opening + "".join(self._blocks(text, stated))
            wrong = list(self._differences(text.passages, self._read(script), stated))
            more = {edge for _, edges in wrong for edge in edges if edge} - stated
            if not more:
                break
            stated |= more
        for passage, _ in wrong:
            tell(f"Warning: {text.place_of(passage)}: The script's passage is not quite the same.")
        return script

    def _differences(
        self, ours: Sequence[Passage], read: Sequence[Passage], stated: Container[int]
    ) -> Iterator[tuple[Passage, list[int]]]:
        """Each passage that was read otherwise, and which of its edges to state."""
        found = dict(zip(_places(read), read, strict=False))
        for index, (place, passage) in enumerate(zip(_places(ours), ours, strict=False)):
            theirs = found.get(place)
            if theirs is None:
                yield passage, [index]
            elif theirs.text != passage.text:
                is_other_end = _letters(theirs) != _letters(passage)
                yield passage, [index + 1] if is_other_end else [index, index + 1]
            elif theirs.gap != passage.gap and index and index not in stated:
                yield passage, [index]

    def _blocks(self, text: Text, stated: Container[int]) -> Iterator[str]:
        """A run of passages with no pause between them is a paragraph, an item or a heading."""
        runs, gaps = list[list[Passage]](), list[Gap]()
        for index, passage in enumerate(text.passages):
            gap = Gap(seconds=passage.gap.length(self._pause)) if index in stated else passage.gap
            if not runs or gap != Gap() or passage.chapter or passage.voice != runs[-1][0].voice:
                runs.append([])
                gaps.append(gap)
            runs[-1].append(passage)
        if gaps[0].seconds is not None:
            yield _break(gaps[0].seconds) + "\n\n"
        gaps = [Gap(), *gaps[1:], Gap(seconds=text.closing_seconds or None)]
        firsts = [None, *(run[0] for run in runs), None]
        is_item = False  # the line that is being written
        for index, run in enumerate(runs):
            previous, first, following = firsts[index], run[0], firsts[index + 2]
            before, after = gaps[index : index + 2]
            opens = _voice_tag(first.voice) * (previous is None or previous.voice != first.voice)
            ends_voice = first.voice and (following is None or following.voice != first.voice)
            closes = "</voice>" if ends_voice else ""
            is_heading_next = following is not None and following.is_heading
            form = _line_form(run, before, after, bool(opens), is_heading_next)
            if first.chapter and not (form.startswith("#") and first.chapter == _written(run)):
                yield marker("chapter", first.chapter)
            if form:
                yield f"{opens}\n\n" * bool(opens) + form.format(self._words(run, is_line=True))
                yield f"\n\n{closes}" * bool(closes)
            else:
                is_bullet = _LINE in (before, after) and not any(at == 0 for at, _ in first.numbers)
                yield "- " * is_bullet + opens + self._words(run) + closes
                is_item |= is_bullet or any(passage.numbers for passage in run)
                if is_item and not following and missing_stop(run[-1].text):
                    after = Gap(seconds=text.closing_seconds)  # or the item would gain a stop
            starts_line = form or is_heading_next or (following and following.chapter)
            if after.seconds is not None:
                yield ("\n\n" if form else " ") + _break(after.seconds)
                separator = "\n\n" if starts_line or ends_in_stop(run[-1].text) else " "
            elif starts_line and after != _RULE:
                separator = "\n\n"
            else:
                separator = _SEPARATORS.get(after, "\n\n")
            is_item &= separator == " "
            yield separator if following else "\n"

    def _cue(self, passage: Passage) -> str:
        assert passage.cue
        times = marker("cue", f"{clock(passage.cue.start)} to {clock(passage.cue.end)}")
        chapter = marker("chapter", passage.chapter) if passage.chapter else ""
        words = _voice_tag(passage.voice) + self._words([passage])
        return times + chapter + words + "</voice>" * bool(passage.voice) + "\n\n"

    def _words(self, run: Sequence[Passage], is_line: bool = False) -> str:
        """A heading or a title gets its stop again when it is read."""
        parts, plain = list[str](), ""
        for index, passage in enumerate(run):
            plain += " " * (index > 0 and run[index - 1].span[1] != passage.span[0])
            text, at = passage.text, 0
            if is_line and passage is run[-1] and passage.written[-1:] != text[-1]:
                text = text[:-1] if not text[-1].isalnum() else text
            marks = [(a, b, _alias(text[a:b], written)) for a, b, written in passage.aliases]
            marks += [(a, b, _alias(said.strip(), text[a:b])) for a, b, said in self._respell(text)]
            marks += [(a, b, "\n" * bool(index or a) + text[a:b]) for a, b in passage.numbers]
            for start, end, mark in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
                if start >= at and mark:
                    words = _escaped(plain + text[at:start])
                    parts += words.rstrip() if mark[0] == "\n" else words, mark
                    plain, at = "", end
            plain += text[at:]
        return "".join(parts) + _escaped(plain)


def show(script: str) -> None:
    """In UTF-8 on any system, as it is to be saved."""
    with replacing(STANDARD_OUTPUT) as file:
        file.write(script.encode(errors="replace"))


def tell_length(texts: Iterable[Text], pause: float, speed: float) -> None:
    """`pause` is the seconds between paragraphs, at this speed."""
    seconds = 0.0
    for text in texts:
        start = seconds
        for passage in text.passages:
            if passage.cue:
                seconds = max(seconds, start + passage.cue.start)
            elif seconds or passage.gap.seconds:
                seconds += passage.gap.length(pause)
            words = weigh_stretch(passage.text, 0, 1 << 40).spoken[-1] / WORD
            seconds += 60 * words / WORDS_A_MINUTE / speed
            seconds = max(seconds, start + passage.cue.end) if passage.cue else seconds
        seconds += text.closing_seconds
    tell(f"Expected length: about {clock(round(seconds))[:-4]}.")


def _line_form(
    run: Sequence[Passage], before: Gap, after: Gap, opens_voice: bool, is_heading_next: bool
) -> str:
    """How to write a heading, or a title, which has a longer pause and stays alone if short."""
    first = run[0]
    if missing_stop(run[-1].text) or any(passage.numbers for passage in run):
        return ""
    if first.is_heading:
        return "# {}" if first.chapter else "## {}"
    would_join = before in (_LINE, _PARAGRAPH)
    may_stand = not (opens_voice or after in (_LINE, _PARAGRAPH))
    is_short = would_join and may_stand and len(run) == 1 and is_tiny(first.text)
    return "**{}**" if is_short or (after == _HEADING and not is_heading_next) else ""


def _places(passages: Sequence[Passage]) -> Iterator[int]:
    """How many letters come before each."""
    return accumulate(map(_letters, passages), initial=0)


def _letters(passage: Passage) -> int:
    return len(_NOT_LETTERS.sub("", passage.text))


def _written(run: Sequence[Passage]) -> str:
    return " ".join(passage.written for passage in run)


def _escaped(text: str) -> str:
    if text.isspace():
        return " "
    return " " * text.startswith(" ") + escape(text) + " " * text.endswith(" ")


def _alias(said: str, written: str) -> str:
    tag = f'<sub alias="{html.escape(said)}">{html.escape(written, quote=False)}</sub>'
    return tag if said and len(tag) <= _MOST_IN_A_TAG else ""


def _voice_tag(voice: str | None) -> str:
    return f'<voice name="{html.escape(voice)}">' if voice else ""


def _break(seconds: float) -> str:
    end, most = round(1000 * seconds), 1000 * MAX_PAUSE_SECONDS
    lengths = [b - a for a, b in pairwise([*range(0, end, most), end])] or [0]
    return "".join(f'<break time="{length / 1000:g}s"/>' for length in lengths)
