"""SRT and VTT files."""

import html
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import regex

from vllm_voxtalker.client.files import check_writable, replacing
from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.workers.listener.spelling import is_unspaced

FORMATS = "srt", "vtt"

_LINE_BYTES = 84  # two rows on a screen, where a Chinese character is wider than a letter
_PAUSE_SECONDS = 0.7
_SENTENCE_END = regex.compile(r"(?<!\b(?:\p{Lu}|Mrs?|Ms|Dr|St))\p{Sentence_Terminal}\p{P}*$")
_BREAKS = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}]+")
# SRT has no escapes. What players read as a tag, an override or an entity gets full-width marks.
_SRT_MARKUP = regex.compile(r"<[^<>]*>|<(?=[/\p{L}])|[{}]|\\(?=[Nnh])|&(?=#?\w+;)")
_FULL_WIDTH = str.maketrans("<>{}\\&", "＜＞｛｝＼＆")


class Subtitle(NamedTuple):
    start: float
    end: float
    text: str


def subtitles_path(given: str | None, audio: Path) -> Path | None:
    """A format's name alone means a file beside the audio."""
    if given is None:
        return None
    file = audio.with_suffix(f".{given}") if given in FORMATS else Path(given)
    if file.suffix[1:].lower() not in FORMATS or file.resolve() == audio.resolve():
        raise CommandError("--subtitles takes srt, vtt, or a file that ends in .srt or .vtt.")
    check_writable(file)
    return file


def as_lines(words: Iterable[Subtitle]) -> Iterator[Subtitle]:
    """A line ends with its sentence, at a pause, or when it is full."""
    line: Subtitle | None = None
    for word in words:
        if line is None:
            line = word
            continue
        gap = "" if is_unspaced(word.text) or is_unspaced(line.text[-1]) else " "
        text = line.text + gap + word.text
        is_full = len(text.encode()) > _LINE_BYTES
        if is_full or _SENTENCE_END.search(line.text) or word.start - line.end > _PAUSE_SECONDS:
            yield line
            line = word
        else:
            line = Subtitle(line.start, word.end, text)
    if line is not None:
        yield line


def write_subtitles(path: Path, subtitles: Iterable[Subtitle]) -> None:
    is_vtt = path.suffix.lower() == ".vtt"
    with replacing(path) as file:
        file.write(b"WEBVTT\n\n" if is_vtt else b"")
        for number, (start, end, words) in enumerate(subtitles, 1):
            times = f"{clock(start)} --> {clock(end)}"
            words = _BREAKS.sub(" ", words).strip()
            if is_vtt:
                cue = f"{times}\n{html.escape(words, quote=False)}"
            else:
                cue = f"{number}\n{times.replace('.', ',')}\n{_as_srt_text(words)}"
            file.write(f"{cue}\n\n".encode())


def _as_srt_text(words: str) -> str:
    words = words.replace("-->", "→")  # which marks a line as times
    return _SRT_MARKUP.sub(lambda markup: markup[0].translate(_FULL_WIDTH), words)


def clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
