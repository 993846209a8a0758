"""What a finished book comes with: subtitles, an index, and what its user should know of it."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from pathlib import Path

from vllm_voxtalker.audio.write.loudness import CEILING_DB
from vllm_voxtalker.book.parts import heard_in
from vllm_voxtalker.book.write.timeline import Placed, Timeline
from vllm_voxtalker.client.files import replacing
from vllm_voxtalker.client.heard import ESTIMATED, describe_doubts
from vllm_voxtalker.client.outcome import tell
from vllm_voxtalker.client.subtitles import Subtitle, clock
from vllm_voxtalker.text.cuts.weighing import weigh_stretch
from vllm_voxtalker.text.printable import printable
from vllm_voxtalker.text.splitting import split_text
from vllm_voxtalker.text.words import split_words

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


def write_index(path: Path, timelines: Mapping[Path, Timeline], own_voice: str) -> None:
    rows = ((file, placed) for file, timeline in timelines.items() for placed in timeline.placed)
    chapter = ""
    with replacing(path) as index:
        index.write(b"number\tstart\tend\tfile\ttext\tchapter\tvoice\n")
        for number, (file, (_, passage, start, end, *_)) in enumerate(rows, 1):
            chapter, voice = passage.chapter or chapter, passage.voice or own_voice
            cells = (
                str(number),
                clock(start),
                clock(end),
                file.name,
                passage.written,
                chapter,
                voice,
            )
            index.write("\t".join(map(_cell, cells)).encode() + b"\n")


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


_UNNOTICED_SECONDS = 0.01
_UNNOTICED_LU = 1


def report_cues(passages: list[Placed]) -> None:
    for number, (text, passage, start, end, due, _) in enumerate(passages, 1):
        if passage.cue is None or due is None:
            continue
        late, over = start - due, end - due - (passage.cue.end - passage.cue.start)
        faults = [f"starts {late:.2f} s late"] * (late > _UNNOTICED_SECONDS)
        faults += [f"ends {over:.2f} s after its cue"] * (over > _UNNOTICED_SECONDS)
        if faults:
            place = text.place_of(passage)
            tell(f"{place}: Passage {number} does not fit: it {' and '.join(faults)}.")


def report_loudness(shortfalls: list[float], target: float | None) -> None:
    if count := sum(shortfall > _UNNOTICED_LU for shortfall in shortfalls):
        tell(
            f"{count} of {len(shortfalls)} passages stay up to {max(shortfalls):.1f} LU below "
            f"{target:g} LUFS, as their peaks may not pass {CEILING_DB:g} dB."
        )


def report_cut(places: list[str]) -> None:
    for place in places:
        tell(f"{place}: The speech was cut short. The next run says it again.")


def report_estimates(passages: list[Placed]) -> None:
    notes = (heard_in(placed.file) for placed in passages)
    if count := sum(heard is None or heard.estimated for heard in notes):
        tell(f"The word times of {count} of {len(passages)} passages {ESTIMATED}")


def report_doubts(passages: list[Placed]) -> None:
    notes = ((number, placed, heard_in(placed.file)) for number, placed in enumerate(passages, 1))
    doubted = [
        (number, placed, doubts)
        for number, placed, heard in notes
        if heard and (doubts := heard.in_doubt)
    ]
    if not doubted:
        tell("Every passage was checked, and none is in doubt.")
        return
    tell(f"Passages to listen to, and perhaps to --redo: {len(doubted)} of {len(passages)}.")
    for number, placed, doubts in doubted:
        place = placed.text.place_of(placed.passage)
        tell(f"Passage {number}, at {clock(placed.start)} ({place}): {describe_doubts(doubts)}.")
