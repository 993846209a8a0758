"""The two ways in which a request can fail."""


class InvalidRequestError(ValueError):
    """The caller's input can't be used. The message names the cause, and `param` the field."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class SynthesisError(RuntimeError):
    """The engine accepted a request and could not finish it."""
