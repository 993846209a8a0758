"""The ways in which a request or a start can fail."""


class InvalidRequestError(ValueError):
    """The caller's input can't be used. The message names the cause, and `param` the field."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class NotFoundError(InvalidRequestError):
    """The request names a model or a stored voice that is not there."""


class NameTakenError(InvalidRequestError):
    """A voice has this name already, and was not to be overwritten."""


class TooLargeError(InvalidRequestError):
    """The request has more bytes than the server takes."""


class LimitError(InvalidRequestError):
    """The caller's tenant has all that it may have. Others are not affected."""

    cause = "tenant_limit"  # the label in `voxtalker_refused_total`
    retry_after = 1  # in seconds


class QuotaError(LimitError):
    """The tenant has stored all that it may, so waiting can't help."""


class RateError(LimitError):
    """The tenant has said all that it may for now."""

    cause = "tenant_rate"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class OverloadedError(RuntimeError):
    """The server has no capacity now. The same request may succeed later."""

    def __init__(self, message: str, cause: str = "busy") -> None:
        """`cause` is the label in `voxtalker_refused_total`."""
        super().__init__(message)
        self.cause = cause


class StoppingError(OverloadedError):
    """The server is shutting down. The same request may succeed on another."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "stopping")


class DisconnectedError(Exception):
    """The client has left, or its socket is closed. The server is not at fault."""


class StorageError(RuntimeError):
    """A disk can't take what the request needs to keep."""


class SynthesisError(RuntimeError):
    """The engine accepted a request and could not finish it."""


class StartError(ValueError):
    """VoxCPM2 can't start on this host or with these flags. The message has the remedy."""
