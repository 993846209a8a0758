"""The one place that knows how text and clips are laid out in a sequence."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vllm_voxtalker.audio.waveform import Samples

CloneMode = Literal["reference", "continuation", "both"]

AUDIO_START = 101
REFERENCE_START = 103
REFERENCE_END = 104
UNDER_CLIP = 0  # the id at positions that hold a clip's patches

# The decoder hears this many of a continued clip's last patches before the first new one.
LEAD_IN_PATCHES = 3


@dataclass(frozen=True)
class PlacedClip:
    samples: Samples  # padded to whole patches
    start: int
    patches: int


@dataclass(frozen=True)
class Layout:
    ids: list[int]
    clips: list[PlacedClip]


def lay_out(
    text: list[int], reference: Samples | None, continued: Samples | None, patch_samples: int
) -> Layout:
    """[103, reference, 104], text, 101, [continued]. `text` starts with the transcript, if any."""
    ids: list[int] = []
    clips: list[PlacedClip] = []

    def place(samples: Samples, pad_left: bool) -> None:
        missing = -len(samples) % patch_samples
        padded = np.pad(samples, (missing, 0) if pad_left else (0, missing))
        clips.append(PlacedClip(padded, len(ids), len(padded) // patch_samples))
        ids.extend([UNDER_CLIP] * clips[-1].patches)

    if reference is not None:
        ids.append(REFERENCE_START)
        place(reference, pad_left=False)
        ids.append(REFERENCE_END)
    ids += [*text, AUDIO_START]
    if continued is not None:
        place(continued, pad_left=True)  # so that no silence comes between it and the new speech
    return Layout(ids, clips)
