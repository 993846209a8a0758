"""How far a stream is ahead of the client that plays it."""

import math
from dataclasses import dataclass

# A player commonly starts this long after its first audio, so audio may be this late.
PLAYER_BUFFER_SECONDS = 0.2
OPENING_PATCHES = 4  # other players wait for half a second of audio


@dataclass(slots=True)
class PlaybackClock:
    """A player that starts with the first audio. Times are those of `time.monotonic`.

    Attributes:
        ends: When it will have played all that it has been given.
        underruns: How often it has had to stop and wait for us.
    """

    ends: float = -math.inf
    underruns: int = 0

    @property
    def has_started(self) -> bool:
        return self.ends > -math.inf

    def buffered(self, now: float) -> float:
        """The seconds that are left to play. Below zero, audio is late."""
        return self.ends - now

    def add(self, seconds: float, now: float) -> None:
        if now > self.ends + PLAYER_BUFFER_SECONDS:
            self.underruns += self.has_started
            self.ends = now
        self.ends += seconds

    def excuse(self, now: float) -> None:
        """The client kept us waiting until now, so any gap so far is no underrun."""
        if self.has_started:
            self.ends = max(self.ends, now)
