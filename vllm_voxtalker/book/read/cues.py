"""Subtitles: each cue's time, and its words without their styling.

pysubs2 reads ASS. SRT and WebVTT are read here, as it would drop a last line that is a number,
and read a cue with a slip in its times as the words of the one before.
"""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import pysubs2

from vllm_voxtalker.book.read.archive import MOST_FILE_BYTES
from vllm_voxtalker.book.read.chapters import without_emoji
from vllm_voxtalker.client.left_out import LeftOut
from vllm_voxtalker.client.manuscript import CueTimes, Passage, Text
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.omissions import Reason

MOST_HOURS = 24
_ROLLING_SECONDS = 0.5  # the most between two captions of which one repeats the other

_TIME = r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]?\d)(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"{_TIME}\s*--?>\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d[\w:,. ]{0,30}:[\w:,. ]{0,30}--?>|-->\s*\d+:")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
# Only the formats' own tags: in "a <b and c> d", the brackets are the speaker's.
_STYLING = re.compile(
    r"<rt\b[^<>]*>(?P<ruby>[^<>]*)(?:</rt>)?|</?(?:[bcisu]|ruby|em|strong)(?:\.[^<>\s]*)?>"
    r"|</?(?:lang|font|span)(?:[. \t][^<>]*)?>|<a href=[^<>]*>|</[av]>|<[\d:]+\.\d{3}>"
    r"|\{\\[^{}]*\}|\{/?[biu]\}|\{y:[biu]+\}",
    re.IGNORECASE,
)
_SPACE = re.compile(r"(?i:<br ?/?>|<v(?:[. \t][^<>]*)?>)|\\[Nh]")
_ENTITY = re.compile(r"&#?\w+;")
_ASS_EVENT = re.compile(r"\s*(?:Dialogue|Comment):")
_ASS_SECTION = re.compile(r"\s*\[([\w +]+)\]\s*")
_ASS_NO_WORDS = re.compile(r"\s*(?:;|(?:Format|Picture|Sound|Movie|Command):|$)")
_ASS_DRAWING = re.compile(r"\{(?=[^{}]*\\p[1-9])[^{}]*+\}.*?(?:(?=\{[^{}]*\\p0)|$)")
_ASS_FIELDS = re.compile(r"\[Events\]\s*Format:(?!\s*\w+,\s*Start,\s*End,(?:\s*\w+,){6}\s*Text\b)")
_ASS_COMMAS = 9  # before the text
_ASS_COMMENT = re.compile(r"\{([^{}\\]*+)[^{}]*\}")

_Unsaid = list[tuple[int, Reason, str]]  # each with its line


class _Caption(NamedTuple):
    times: CueTimes
    lines: list[str]


def read_cues(content: str, format: str, name: str, source: str) -> Text:
    if len(content) > MOST_FILE_BYTES:
        raise CommandError(f"{source} is too large: it is over {MOST_FILE_BYTES >> 20} MB.")
    unsaid: _Unsaid = []
    found = (_ass if format == "ASS" else _srt_or_vtt)(content, source, unsaid)
    captions = []
    for times, lines in sorted(found, key=lambda caption: caption.times.start):
        rubies = (mark["ruby"] for line in lines for mark in _STYLING.finditer(line))
        unsaid += ((times.line, Reason.ALTERNATIVE, ruby) for ruby in rubies if ruby)
        captions.append(_Caption(times, [words for words in map(_words, lines) if words]))
    passages = tuple(
        Passage(words, written, cue=times)
        for times, written in _unrolled(captions, unsaid)
        if has_speech(words := without_emoji(written))
    )
    left_out = (LeftOut.of(f"{source}, line {n}", why, text) for n, why, text in sorted(unsaid))
    return Text(name, source, passages, left_out=tuple(each for each in left_out if each.words))


def read_times(line: str, number: int, source: str) -> CueTimes:
    if not (timing := _TIMING.fullmatch(line)):
        fault = f"{line[:60]!r} is not like 00:01:02,500 --> 00:01:04,000"
        raise CommandError(f"{source}, line {number}: {fault}.")
    return _checked(_seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:]), number, source)


def _srt_or_vtt(content: str, source: str, unsaid: _Unsaid) -> list[_Caption]:
    is_vtt = content.lstrip().startswith("WEBVTT")
    captions: list[_Caption] = []
    for block, is_after_spaces in _blocks(content):
        timings = [_MEANT_AS_TIMING.match(line) is not None for _, line in block]
        (first, opening), is_cue = block[0], any(timings)
        if is_vtt and not is_cue and _NO_CUE.match(opening):
            if opening.startswith("NOTE"):
                unsaid.append((first, Reason.COMMENT, " ".join(line for _, line in block)))
            continue
        # In SRT, a blank line within a cue is a common slip. In WebVTT, a line of spaces is none.
        is_stray = not is_after_spaces if is_vtt else opening.isdigit() and len(block) > 1
        for index, (number, line) in enumerate(block):
            is_name = line.isdigit() or (is_vtt and index == 0)
            if timings[index]:
                captions.append(_Caption(read_times(line, number, source), []))
            elif is_name and any(timings[index + 1 : index + 2]):
                if not (line.isdigit() or _NO_CUE.match(line)):
                    unsaid.append((number, Reason.MARKUP, line))
            elif is_cue and is_vtt and index < timings.index(True) and _NO_CUE.match(opening):
                unsaid.append((number, Reason.COMMENT, line))  # that no blank line ends
            elif captions and (is_cue or not is_stray):
                captions[-1].lines.append(line)
            else:
                raise CommandError(f"{source}, line {number}: {line[:40]!r} has no cue's times.")
    return captions


def _blocks(content: str) -> Iterator[tuple[list[tuple[int, str]], bool]]:
    """The lines between blank ones, with their numbers, and whether no empty line came before."""
    block: list[tuple[int, str]] = []
    is_after_spaces = False
    for number, whole in enumerate([*content.split("\n"), ""], 1):
        if line := whole.replace("\ufeff", "").replace("\x1a", "").strip():
            block.append((number, line))
            continue
        if block:
            yield block, is_after_spaces
        block, is_after_spaces = [], bool(whole) and (is_after_spaces or bool(block))


def _ass(content: str, source: str, unsaid: _Unsaid) -> Iterator[_Caption]:
    if _ASS_FIELDS.search(content):
        raise CommandError(f"{source} has other fields than ASS's ten. Convert it to SRT.")
    is_in_events, shown = False, set[tuple[int, int, str]]()
    for number, line in enumerate(content.split("\n"), 1):
        if section := _ASS_SECTION.fullmatch(line):
            is_in_events = section[1].lower() == "events"
        is_event = _ASS_EVENT.match(line)
        if not is_event and (section or not is_in_events or _ASS_NO_WORDS.match(line)):
            continue
        try:
            if not is_event or line.count(",") < _ASS_COMMAS:
                raise ValueError
            (event,) = pysubs2.SSAFile.from_string(line, "ass")
        except ValueError:
            raise CommandError(f"{source}, line {number}: {line[:40]!r} is no cue.") from None
        if event.is_comment:
            unsaid.append((number, Reason.COMMENT, event.text))
            continue
        unsaid += ((number, Reason.IMAGE, text) for text in _ASS_DRAWING.findall(event.text))
        event.text = _ASS_DRAWING.sub(" ", event.text)
        # A line is drawn in several layers to give it a border or a glow.
        if (layer := (event.start, event.end, event.plaintext)) in shown:
            unsaid.append((number, Reason.REPEATED, event.plaintext))
            continue
        shown.add(layer)
        unsaid += ((number, Reason.COMMENT, text) for text in _ASS_COMMENT.findall(event.text))
        times = _checked(event.start / 1000, event.end / 1000, number, source)
        yield _Caption(times, html.escape(event.plaintext).split("\n"))


def _unrolled(captions: list[_Caption], unsaid: _Unsaid) -> Iterator[tuple[CueTimes, str]]:
    """Rolling captions show each line again with the next. In any others, a repeat is meant."""
    captions = [caption for caption in captions if caption.lines]
    repeats = [0, *(_repeated(*pair) for pair in pairwise(captions))]
    signs = 0.0
    for (before, caption), length in zip(pairwise(captions), repeats[1:], strict=True):
        is_flash = caption.times.end - caption.times.start < 0.05
        if length and (caption.lines != before.lines or is_flash):
            signs += 1 if caption.lines[0] in before.lines else 0.5
    is_rolling = signs >= max(1, (len(captions) - 1) / 3)
    for (times, lines), length in zip(captions, repeats, strict=False):
        text, length = " ".join(lines), length * is_rolling
        unsaid.append((times.line, Reason.REPEATED, text[:length]))
        yield times, text[length:].lstrip()


def _repeated(before: _Caption, caption: _Caption) -> int:
    """How many characters at the start of a caption are the last lines of the one before."""
    if caption.times.start - before.times.end > _ROLLING_SECONDS:
        return 0
    text = " ".join(caption.lines) + " "
    ends = (" ".join(before.lines[-count:]) for count in range(min(len(before.lines), 8), 0, -1))
    return next((len(end) for end in ends if text.startswith(f"{end} ")), 0)


def _checked(start: float, end: float, number: int, source: str) -> CueTimes:
    if 0 <= start <= end <= MOST_HOURS * 3600:
        return CueTimes(start, end, number)
    fault = "ends before it starts" if start > end else f"is later than {MOST_HOURS} hours"
    raise CommandError(
        f"{source}, line {number}: the cue {'starts before 0' if start < 0 else fault}."
    )


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _words(line: str) -> str:
    text = _SPACE.sub(" ", _STYLING.sub("", line))
    return " ".join(clean_text(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)).split())
