"""Who waits for a prompt's audio, which decides when the engine starts it."""

from enum import IntEnum


class Urgency(IntEnum):
    """The most urgent comes first. Only the two openings are ever refused for want of room."""

    CONTINUING = 0  # a later piece, or a retake, for a listener who is hearing the stream
    OPENING = 1  # the first piece of a stream
    WHOLE_OPENING = 2  # the first piece of a reply that is sent only when it is whole
    BACKGROUND = 3  # that reply's other pieces, batches and offline work
