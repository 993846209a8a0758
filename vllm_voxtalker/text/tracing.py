"""Text that remembers where in the caller's own text each of its characters came from."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(slots=True)
class Traced:
    """`text[i]` stands for the source's characters from `starts[i]` up to `ends[i]`."""

    text: str = ""
    starts: "array[int]" = field(default_factory=lambda: array("I"))
    ends: "array[int]" = field(default_factory=lambda: array("I"))

    @classmethod
    def copied(cls, text: str, start: int) -> "Traced":
        """Text as it stands in the source, from `start`."""
        places = array("I", range(start, start + len(text) + 1))
        return cls(text, places[:-1], places[1:])

    @classmethod
    def standing_for(cls, text: str, start: int, end: int) -> "Traced":
        """Text of which every character stands for one whole span of the source."""
        return cls(text, array("I", [start]) * len(text), array("I", [end]) * len(text))

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, part: slice) -> "Traced":
        return Traced(self.text[part], self.starts[part], self.ends[part])

    def extend(self, more: "Traced") -> None:
        # Python grows a string in place only if a local name alone holds it.
        text, self.text = self.text, ""
        text += more.text
        self.text = text
        self.starts += more.starts
        self.ends += more.ends

    def replacing(self, start: int, end: int, text: str) -> "Traced":
        """`text`, in the place of this text's characters from `start` up to `end`."""
        return Traced.standing_for(text, self.starts[start], self.ends[end - 1])

    def edited(self, edits: Iterable[tuple[int, int, str]]) -> "Traced":
        """With edits that come in order, don't overlap and each replace something."""
        result, kept = Traced(), 0
        for start, end, text in edits:
            result.extend(self[kept:start])
            result.extend(self.replacing(start, end, text))
            kept = end
        result.extend(self[kept:])
        return result
