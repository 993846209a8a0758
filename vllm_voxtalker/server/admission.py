"""Turns requests away before they cost anything, when too many are open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vllm_voxtalker.errors import OverloadedError
from vllm_voxtalker.settings import Settings

# All open requests together may hold this many bodies of the greatest size.
_LARGEST_BODIES = 32
_FULL = "The server is full. Try again soon, or on another replica."


class Admission:
    """Counts what one API process holds. vLLM's own limits see only the engine's queue."""

    def __init__(self, settings: Settings, count_load: Callable[[int], None]) -> None:
        self._free_requests = settings.max_open_requests
        self._free_bytes = _LARGEST_BODIES * settings.max_body_bytes
        self._count_load = count_load

    @contextmanager
    def hold(self) -> Iterator[Callable[[int], None]]:
        """A place for one request, and a function to call as the bytes of its body arrive."""
        held = 0

        def take_bytes(count: int) -> None:
            nonlocal held
            if count > self._free_bytes:
                raise OverloadedError(_FULL)
            held += count
            self._free_bytes -= count

        if not self._free_requests:
            raise OverloadedError(_FULL)
        self._count(1)
        try:
            yield take_bytes
        finally:
            self._count(-1)
            self._free_bytes += held

    def _count(self, requests: int) -> None:
        self._free_requests -= requests
        self._count_load(requests)
