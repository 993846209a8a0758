"""What is written beside the audio: subtitles, and the index of passages."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from pathlib import Path

from vllm_voxtalker.book.parts import heard_in
from vllm_voxtalker.book.write.timeline import Placed, Timeline
from vllm_voxtalker.client.files import replacing
from vllm_voxtalker.client.subtitles import Subtitle, clock
from vllm_voxtalker.text.cuts.weighing import weigh_stretch
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.text.splitting import split_text
from vllm_voxtalker.workers.listener.spelling import split_words

SUBTITLE_WORDS = 16  # about two lines


def subtitles_of(placed: list[Placed], speed: float, by_word: bool) -> Iterator[Subtitle]:
    for each in placed:
        if not by_word:
            written = each.passage.written
            yield from _shared_out(each, [written] if each.passage.cue else _lines(written))
            continue
        words = [word.strip() for word in split_words(each.passage.written)]
        heard = heard_in(each.file)
        timed = list(heard.subtitles(each.start, speed)) if heard else []
        if len(timed) == len(words):  # as they were written, where an alias was said
            timed = [time._replace(text=word) for time, word in zip(timed, words, strict=True)]
        yield from timed or _shared_out(each, words)


def write_index(path: Path, timelines: Mapping[Path, Timeline]) -> None:
    rows = ((file, placed) for file, timeline in timelines.items() for placed in timeline.placed)
    with replacing(path) as index:
        index.write(b"number\tstart\tend\tfile\ttext\n")
        for number, (file, placed) in enumerate(rows, 1):
            cells = str(number), clock(placed.start), clock(placed.end), file.name
            index.write("\t".join(map(_cell, (*cells, placed.passage.written))).encode() + b"\n")


def _cell(text: str) -> str:
    """A spreadsheet would take these openings for a formula, or for a quoted run of cells."""
    return printable(f"'{text}" if text.lstrip().startswith(tuple('=+-@"')) else text)


def _shared_out(placed: Placed, texts: list[str]) -> Iterator[Subtitle]:
    """A passage's own times are exact. Those within it go by the weight of its words."""
    weights = [0, *accumulate(weigh_stretch(text, 0, 1 << 30).size[-1] for text in texts)]
    length = placed.end - placed.start
    times = (placed.start + length * weight / (weights[-1] or 1) for weight in weights)
    yield from (Subtitle(*span, text) for span, text in zip(pairwise(times), texts, strict=True))


def _lines(written: str) -> list[str]:
    """Cut where speech would be, but with every character kept."""
    starts, end = [], 0
    for line in split_text(written, SUBTITLE_WORDS):
        starts.append(written.index(line, end))
        end = starts[-1] + len(line)
    return [written[a:b].strip() for a, b in pairwise([0, *starts[1:], len(written)])]
