"""Merges a stream's patches once its client is well ahead, to spare the front end.

One Python process relays all audio, and its cost is mostly per message. The first patch goes out
at once, and so does the one that completes half a second. Others wait only while the client has
audio to spare, so merging neither delays the start nor causes an underrun.
"""

from dataclasses import dataclass, field

import numpy as np
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.outputs import SamplingMaskLists

from vllm_voxtalker.audio.playback import OPENING_PATCHES, PlaybackClock

MOST_MERGED = 8
# What a client must still have after one more step, in the opening and after it.
OPENING_SPARE_SECONDS = 0.05
SPARE_SECONDS = 0.3


@dataclass
class _Stream:
    client: int
    speed: float = 1.0
    clock: PlaybackClock = field(default_factory=PlaybackClock)
    sent: int = 0
    held: list[EngineCoreOutput] = field(default_factory=list)


class Delivery:
    def __init__(self, patch_seconds: float) -> None:
        self._patch_seconds = patch_seconds
        self._streams: dict[str, _Stream] = {}
        self._endings: list[tuple[int, EngineCoreOutput]] = []

    def expect(self, request_id: str, client: int, speed: float) -> None:
        """For a stream that is played faster than it was spoken."""
        self._streams[request_id] = _Stream(client, speed)

    def hold(
        self, client: int, outputs: list[EngineCoreOutput], now: float
    ) -> list[EngineCoreOutput]:
        """Take one step's outputs for a front end. Returns the streams' first patches."""
        openings = []
        for output in outputs:
            stream = self._streams.get(output.request_id)
            if stream is None:
                stream = self._streams[output.request_id] = _Stream(client)
            if output.new_sampling_mask is not None:
                stream.held.append(output)
            if stream.held and stream.sent == 0:
                openings.append(self._release(stream, now))
            if output.finish_reason is not None or output.new_sampling_mask is None:
                del self._streams[output.request_id]
                if stream.held:
                    self._endings.append((client, self._release(stream, now)))
                if output.new_sampling_mask is None:
                    self._endings.append((client, output))
        return openings

    def due(self, now: float, step_seconds: float) -> list[tuple[int, EngineCoreOutput]]:
        """What else can't wait for another step, each with its front end. Endings go last, as
        their clients have the most buffered."""
        endings, self._endings = self._endings, []
        running_low = [
            (stream.client, self._release(stream, now))
            for stream in self._streams.values()
            if stream.held and self._is_due(stream, now + step_seconds)
        ]
        return running_low + endings

    def buffered(self, request_id: str, now: float) -> float:
        """The seconds that a client could still play, counting what is held here."""
        stream = self._streams.get(request_id)
        if stream is None or not stream.sent:
            return 0.0
        return stream.clock.buffered(now) + len(stream.held) * self._patch_seconds / stream.speed

    def _is_due(self, stream: _Stream, next_chance: float) -> bool:
        spare = stream.clock.buffered(next_chance)
        if stream.sent < OPENING_PATCHES:
            is_complete = stream.sent + len(stream.held) >= OPENING_PATCHES
            return is_complete or spare < OPENING_SPARE_SECONDS
        return len(stream.held) >= MOST_MERGED or spare < SPARE_SECONDS

    def forget(self, request_id: str) -> None:
        self._streams.pop(request_id, None)

    def _release(self, stream: _Stream, now: float) -> EngineCoreOutput:
        held, stream.held = stream.held, []
        stream.sent += len(held)
        stream.clock.add(len(held) * self._patch_seconds / stream.speed, now)
        merged = held[-1]
        if len(held) > 1:
            records = np.concatenate([output.new_sampling_mask.token_ids for output in held])
            merged.new_sampling_mask = SamplingMaskLists(records, np.arange(len(held) + 1))
            merged.new_token_ids = [token for output in held for token in output.new_token_ids]
            merged.events = [event for output in held for event in output.events or ()] or None
        return merged
