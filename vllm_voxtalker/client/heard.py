"""What the server says of speech, beside its audio."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from vllm_voxtalker.client.subtitles import Subtitle
from vllm_voxtalker.serving.hearing.checking import CheckedPassage, Verification
from vllm_voxtalker.serving.hearing.wording import TimedWord

ESTIMATED = "are estimated. With a listener, they are heard: see --listener."


class SpeechReport(BaseModel):
    finish_reason: str
    fingerprint: str | None = None
    words: list[TimedWord] | None = None
    estimated: bool = True
    verification: Verification | None = None

    @property
    def is_complete(self) -> bool:
        return self.finish_reason == "stop"

    @property
    def in_doubt(self) -> list[CheckedPassage]:
        passages = self.verification.passages if self.verification else []
        return [passage for passage in passages if passage.doubts]

    def subtitles(self, start: float = 0, speed: float = 1) -> Iterator[Subtitle]:
        """One for each word."""
        for word in self.words or ():
            yield Subtitle(start + word.start / speed, start + word.end / speed, word.word)


def listening_fields(verify: bool, word_timestamps: bool) -> dict[str, Any]:
    """A checked take has been heard already, so its times cost nothing more."""
    fields = {"verify": verify, "word_timestamps": verify or word_timestamps}
    return {name: True for name, is_wanted in fields.items() if is_wanted}


def describe_doubts(passages: list[CheckedPassage]) -> str:
    phrases = {
        "missing": "{!r} may be missing",
        "repeated": "{!r} may be repeated",
        "invented": "{!r} may have invented speech beside it",
        "unchecked": "the listener couldn't check the text that starts with {!r}",
    }
    return "; ".join(
        phrases[doubt.fault].format(doubt.word) for passage in passages for doubt in passage.doubts
    )
