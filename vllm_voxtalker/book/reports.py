"""What a finished book's user should know of it."""

from vllm_voxtalker.audio.write.loudness import CEILING_DB
from vllm_voxtalker.book.parts import heard_in
from vllm_voxtalker.book.write.timeline import Placed
from vllm_voxtalker.client.heard import ESTIMATED, describe_doubts
from vllm_voxtalker.client.outcome import tell
from vllm_voxtalker.client.subtitles import clock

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
