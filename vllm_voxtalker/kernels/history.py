"""The frames that a causal convolution carries from one chunk of a stream to the next.

Each slot has a ring of them. A chunk reads the `reach` frames before its place in the ring and
writes its own last frames after it, so no kernel reads what it writes. A stream's age says how
much of the ring is its own, so a slot needs no clearing between streams.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class History(NamedTuple):
    ring: Tensor  # [slots, ring_length(reach, frames), channels]
    slots: Tensor  # [batch]: each stream's slot
    ages: Tensor  # [batch]: how many chunks it has had


def ring_length(reach: int, frames: int) -> int:
    """For a convolution that looks back `reach` frames, fed `frames` at a time."""
    return reach + min(reach, frames)


def aligned(x: Tensor) -> Tensor:
    """`x` as `look_back` needs it: starting on a multiple of 16 bytes."""
    return x.clone() if x.data_ptr() % 16 else x


def extend_torch(x: Tensor, history: History, reach: int) -> Tensor:
    """Put the past before `x` [batch, frames, channels], and remember the end of `x`."""
    ring, slots, ages = history
    kept = ring.shape[1] - reach
    clock = ages[:, None] * kept + torch.arange(-reach, kept, device=x.device)
    places = clock % ring.shape[1]
    past = ring[slots[:, None], places[:, :reach]]
    ring[slots[:, None], places[:, reach:]] = x[:, -kept:]
    return torch.cat((past.where(clock[:, :reach, None] >= 0, 0), x), 1)


@triton.jit
def locate(
    slots_ptr: tl.tensor,
    ages_ptr: tl.tensor,
    row: tl.tensor,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """For rows of the flattened batch: the frame within the chunk, the row at which the ring
    starts, the chunk's place in the ring, and the count of frames that the stream has kept."""
    stream = row // frames
    clock = tl.load(ages_ptr + stream).to(tl.int32) * (length - reach)
    return row % frames, tl.load(slots_ptr + stream).to(tl.int32) * length, clock % length, clock


@triton.jit
def look_back(
    x_ptr: tl.tensor,
    ring_ptr: tl.tensor,
    row: tl.tensor,
    where: tl.tuple,
    back: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to the frames `back` before `row`, and whether the stream had begun by then."""
    frame, ring_row, place, clock = where
    source = frame - back
    place += source
    ring_row += tl.where(place < 0, place + length, place)
    # Triton 3.8 forgets that both are aligned, and would load one value at a time.
    start = tl.multiple_of(tl.where(source < 0, ring_ptr, x_ptr), (16, 16))
    return start + tl.where(source < 0, ring_row, row - back) * channels, clock + source >= 0


@triton.jit
def remember(
    ring_ptr: tl.tensor,
    where: tl.tuple,
    frames: tl.tensor,
    reach: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to where rows are kept in the ring, and whether they are kept at all."""
    frame, ring_row, place, _ = where
    kept = frame - (frames - (length - reach))
    place += kept
    place = tl.where(place >= length, place - length, place)
    return ring_ptr + (ring_row + place) * channels, kept >= 0
