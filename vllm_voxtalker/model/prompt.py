"""The one place that knows how text and clips are laid out in a sequence."""

from dataclasses import dataclass
from typing import Literal

CloneMode = Literal["reference", "continuation", "both"]

AUDIO_START = 101
REFERENCE_START = 103
REFERENCE_END = 104
UNDER_CLIP = 0  # the id at positions that hold a clip's patches

# The decoder hears this many of a continued clip's last patches before the first new one.
LEAD_IN_PATCHES = 3


@dataclass(frozen=True)
class ClipSpan:
    start: int
    patches: int
    padding: tuple[int, int]  # the zeros before and after the clip that make it whole patches


@dataclass(frozen=True)
class Layout:
    ids: list[int]
    clips: list[ClipSpan]


def lay_out(
    text: list[int], reference: int | None, continued: int | None, patch_samples: int
) -> Layout:
    """[103, reference, 104], text, 101, [continued], given the clips' lengths in samples.

    `text` starts with the transcript, if there is one.
    """
    ids: list[int] = []
    clips: list[ClipSpan] = []

    def place(samples: int, pad_left: bool) -> None:
        missing = -samples % patch_samples
        patches = (samples + missing) // patch_samples
        clips.append(ClipSpan(len(ids), patches, (missing, 0) if pad_left else (0, missing)))
        ids.extend([UNDER_CLIP] * patches)

    if reference is not None:
        ids.append(REFERENCE_START)
        place(reference, pad_left=False)
        ids.append(REFERENCE_END)
    ids += [*text, AUDIO_START]
    if continued is not None:
        place(continued, pad_left=True)  # so that no silence comes between it and the new speech
    return Layout(ids, clips)
