"""How a client wants text said and sent, in terms that every protocol maps onto."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.serving.plan import Take


@dataclass(frozen=True, kw_only=True)
class SayOptions:
    """The names are the API's."""

    model: str | None = None
    voice: str | None = None
    instructions: str | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    clone_mode: CloneMode | None = None
    seed: int | None = None
    speed: float = 1
    markup: bool = True
    lexicon: Mapping[str, str] | None = None
    normalize: bool = False
    word_timestamps: bool = False
    verify: bool = False
    args: SpeechArgs


class Sending(Enum):
    STREAM = auto()  # a piece is held for a good take only while the listener has audio to play
    PIECES = auto()  # to a listener, but each piece only once its take is final
    WHOLE = auto()  # when all of it is made
    BACKGROUND = auto()  # likewise, to a client that would rather wait than be refused

    def given(self, options: SayOptions) -> "Sending":
        """A piece that is checked can't be sent as it is made."""
        return Sending.PIECES if options.verify and self is Sending.STREAM else self

    def urgency(self, take: Take) -> Urgency:
        is_opening = take.piece == take.number == 0
        if self in (Sending.STREAM, Sending.PIECES):
            return Urgency.OPENING if is_opening else Urgency.CONTINUING
        return Urgency.WHOLE_OPENING if is_opening and self is Sending.WHOLE else Urgency.BACKGROUND
