"""Contexts that speak at once count as that many open requests."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from vllm_voxtalker.errors import LimitError, OverloadedError
from vllm_voxtalker.serving.open_requests import Release

# Another API worker may end a request, and can't say so.
_RETRY_SECONDS = 0.1


class SocketSlots:
    """The socket's own count serves one turn, and any other is counted as a further request.

    Past a limit it waits, as a refusal could fall in mid-utterance.
    """

    def __init__(self, take_another: Callable[[], Release]) -> None:
        self._take_another = take_another
        self._own = asyncio.Lock()
        self._line = asyncio.Lock()  # only the first who waits tries again

    async def take(self) -> Release:
        async with self._line:
            while self._own.locked():
                with suppress(LimitError, OverloadedError):
                    return self._take_another()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        return await self._take_own()
            return await self._take_own()

    async def _take_own(self) -> Release:
        await self._own.acquire()
        return self._own.release
