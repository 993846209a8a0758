"""What the listener answers. Times are seconds from the start of the audio that it was given."""

from typing import Literal, NamedTuple

Fault = Literal["missing", "repeated", "invented", "unchecked"]


class Span(NamedTuple):
    start: float
    end: float


class FaultAt(NamedTuple):
    """`word` is an index. Invented speech lies next to that word, and "unchecked" starts at it."""

    fault: Fault
    word: int


class Hearing(NamedTuple):
    """Audio, set against the words that it should say.

    Attributes:
        times: One for each word, in order and never overlapping. A missing word has one too.
        score: At most 0. Of several takes of one text, the best has the highest, and one with no
            doubts always beats one with some.
    """

    times: list[Span]
    doubts: list[FaultAt]
    score: float

    @property
    def is_checked(self) -> bool:
        """If not, Whisper couldn't take this text, and the times are estimates."""
        return all(fault != "unchecked" for fault, _ in self.doubts)
