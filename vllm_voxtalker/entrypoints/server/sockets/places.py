"""Contexts that speak at once count as that many open requests."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress

from vllm_voxtalker.caller import current_caller
from vllm_voxtalker.entrypoints.server.context import Context
from vllm_voxtalker.errors import OverloadedError

# Another API worker may free a place, and can't say so.
_RETRY_SECONDS = 0.1

Free = Callable[[], None]


class Places:
    """One socket's. Its own place serves one turn, and any other takes a further one, from the
    server and its tenant. With none to be had it waits, as a refusal could fall in mid-utterance.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own = asyncio.Lock()
        self._line = asyncio.Lock()  # only the first who waits looks for a place

    async def take(self) -> Free:
        async with self._line:
            while self._own.locked():
                if free := self._take_another():
                    return free
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        return await self._take_own()
            return await self._take_own()

    async def _take_own(self) -> Free:
        await self._own.acquire()
        return self._own.release

    def _take_another(self) -> Free | None:
        open_requests = self._context.open_requests
        with ExitStack() as stack:
            try:
                stack.enter_context(self._context.admission.hold_another())
            except OverloadedError:
                return None
            if tenant := current_caller().tenant:
                if not open_requests.try_enter(tenant):
                    return None
                stack.callback(open_requests.leave, tenant)
            return stack.pop_all().close


class SpeakingPlace:
    """One turn's, while it has speech in the making or on its way."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._free: Free | None = None

    async def take(self) -> None:
        if self._free is None:
            self._free = await self._places.take()

    def leave(self) -> None:
        if self._free is not None:
            self._free()
            self._free = None
