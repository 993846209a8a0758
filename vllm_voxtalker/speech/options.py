"""The ways in which speech reaches a client, and how urgent that makes each take."""

from enum import Enum, auto

from vllm_voxtalker.engine.shared.urgency import Urgency
from vllm_voxtalker.speech.plan import Take


class Sending(Enum):
    STREAM = auto()  # a piece is held for a good take only while the listener has audio to play
    PIECES = auto()  # to a listener, but each piece only once its take is final
    WHOLE = auto()  # when all of it is made
    BACKGROUND = auto()  # likewise, to a client that would rather wait than be refused

    def urgency(self, take: Take) -> Urgency:
        is_opening = take.piece == take.number == 0
        if self in (Sending.STREAM, Sending.PIECES):
            return Urgency.OPENING if is_opening else Urgency.CONTINUING
        return Urgency.WHOLE_OPENING if is_opening and self is Sending.WHOLE else Urgency.BACKGROUND
