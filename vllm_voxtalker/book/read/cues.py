"""SRT and WebVTT: each cue's time, and its words without their styling."""

import html
import re
from collections.abc import Iterator

from vllm_voxtalker.book.manuscript import CueTimes
from vllm_voxtalker.client.outcome import CommandError

MOST_HOURS = 24

_TIME = r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]?\d)(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"{_TIME}\s*--?>\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d[\w:,. ]{0,30}:[\w:,. ]{0,30}--?>|-->\s*\d+:")
_OPENING = re.compile(rf"\s*(?:WEBVTT\b|\d+[ \t]*\n{_TIME} *-->)")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
# Only the formats' own tags: in "a <b and c> d", the brackets are the speaker's.
_STYLING = re.compile(
    r"<rt\b[^<>]*>[^<>]*(?:</rt>)?|</?(?:[bcisu]|ruby|em|strong)(?:\.[^<>\s]*)?>"
    r"|</?(?:v|lang|font|span)(?:[. \t][^<>]*)?>|<[\d:]+\.\d{3}>|\{\\[^{}]*\}|\{/?[biu]\}",
    re.IGNORECASE,
)
_SPACE = re.compile(r"<br ?/?>|\\[Nh]")
_ENTITY = re.compile(r"&#?\w+;")


def has_cues(text: str) -> bool:
    return _OPENING.match(text) is not None


def read_cues(text: str, source: str) -> list[tuple[CueTimes, str]]:
    """In the order of their times."""
    is_vtt = text.lstrip().startswith("WEBVTT")
    cues: list[tuple[CueTimes, list[str]]] = []
    for block in _blocks(text):
        timings = [_MEANT_AS_TIMING.match(line) is not None for _, line in block]
        if not any(timings):
            number, line = block[0]
            if is_vtt and _NO_CUE.match(line):
                continue
            # In SRT, a blank line within a cue is a common slip. A number starts a new cue.
            if is_vtt or not cues or (line.isdigit() and len(block) > 1):
                raise CommandError(f"{source}, line {number}: {line[:40]!r} has no cue's times.")
        for index, (number, line) in enumerate(block):
            if timings[index]:
                cues.append((_cue(line, number, source), []))
            elif any(timings[index + 1 : index + 2]) and (index == 0 or line.isdigit()):
                continue  # a cue's name
            elif is_vtt and index < timings.index(True) and _NO_CUE.match(block[0][1]):
                continue  # a header that no blank line ends
            elif cues:
                cues[-1][1].append(line)
            else:
                raise CommandError(f"{source}, line {number}: {line[:40]!r} has no cue's times.")
    return [(cue, _words(lines)) for cue, lines in sorted(cues, key=lambda cue: cue[0].start)]


def _blocks(text: str) -> Iterator[list[tuple[int, str]]]:
    """The lines between blank ones, with their numbers."""
    block: list[tuple[int, str]] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line := line.replace("\ufeff", "").replace("\x1a", "").strip():
            block.append((number, line))
        elif block:
            yield block
            block = []


def _cue(line: str, number: int, source: str) -> CueTimes:
    if not (timing := _TIMING.fullmatch(line)):
        fault = f"{line[:60]!r} is not like 00:01:02,500 --> 00:01:04,000"
    elif (start := _seconds(*timing.groups()[:4])) > (end := _seconds(*timing.groups()[4:])):
        fault = "the cue ends before it starts"
    elif end > MOST_HOURS * 3600:
        fault = f"the cue is later than {MOST_HOURS} hours"
    else:
        return CueTimes(start, end, number)
    raise CommandError(f"{source}, line {number}: {fault}.")


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _words(lines: list[str]) -> str:
    text = _SPACE.sub(" ", _STYLING.sub("", " ".join(lines)))
    return " ".join(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text).split())
