"""Whom the running code works for. A server sets it for each request, and its tasks inherit it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

# The tenant of --api-key's keys, and of the voices that were stored with no tenants.
OPERATOR = "default"


@dataclass(frozen=True)
class Tenant:
    """A limit of None leaves only the server's own."""

    name: str
    max_open_requests: int | None = None
    max_voices: int | None = None
    adapters: frozenset[str] = frozenset()  # the operator has all
    # A name may pass to another tenant, but these do not. The operator has neither.
    id: str = ""
    folder: str = ""  # below `tenants/` in the voices folder

    @property
    def unique_name(self) -> str:
        return f"{self.name}-{self.id}"


@dataclass
class Caller:
    """One HTTP request or socket, and what has been said for it so far."""

    request_id: str = ""
    tenant: Tenant | None = None  # None on a server with no tenants
    key_owner: str | None = None  # whose valid key it carries, on any route, tenants or not
    arrived: float = field(default_factory=time.monotonic)
    voices: dict[str, None] = field(default_factory=dict)  # in the order of first use
    characters: int = 0
    counted_characters: int = 0  # those that the metrics have
    audio_seconds: float = 0.0
    first_audio_seconds: float | None = None
    endings: set[str] = field(default_factory=set)  # the reasons of `voxtalker_finished`

    @property
    def tenant_name(self) -> str | None:
        return self.tenant.name if self.tenant else None

    @property
    def tenant_id(self) -> str | None:
        """What keeps one tenant's cache entries from another's."""
        return self.tenant.unique_name if self.tenant else None

    @property
    def is_operator(self) -> bool:
        """With no tenants, every caller is."""
        return self.tenant is None or self.tenant.name == OPERATOR

    def has_adapter(self, name: str) -> bool:
        return self.tenant is None or self.is_operator or name in self.tenant.adapters


_current: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """Outside a request this is nobody: a caller with no tenant, whose record is thrown away."""
    return _current.get(None) or Caller()


@contextmanager
def working_for(caller: Caller) -> Iterator[None]:
    token = _current.set(caller)
    try:
        yield
    finally:
        _current.reset(token)
