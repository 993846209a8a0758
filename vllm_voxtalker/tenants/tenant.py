"""One customer of a server."""

from dataclasses import dataclass

# The tenant of --api-key's keys, and of the voices that were stored with no tenants.
OPERATOR = "default"


@dataclass(frozen=True)
class Tenant:
    """A limit of None leaves only the server's own."""

    name: str
    max_open_requests: int | None = None
    max_voices: int | None = None
    adapters: frozenset[str] = frozenset()  # the operator has all
    max_characters_per_minute: int | None = None
    # A name may pass to another tenant, but these do not. The operator has neither.
    id: str = ""
    folder: str = ""  # below `tenants/` in the voices folder

    @property
    def unique_name(self) -> str:
        return f"{self.name}-{self.id}"
