"""An HTTP client for each request that is open."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx


class Clients(AsyncExitStack):
    """One client with many connections looks at each of them, several times, for every request.
    With a book's hundreds, that takes longer than the engine does."""

    def __init__(self, make: Callable[[], httpx.AsyncClient]) -> None:
        super().__init__()
        self._make = make
        self._idle: list[httpx.AsyncClient] = []

    @asynccontextmanager
    async def stream(self, method: str, path: str, **content: Any) -> AsyncIterator[httpx.Response]:
        if self._idle:
            client = self._idle.pop()
        else:
            client = self._make()
            self.push_async_callback(client.aclose)
        try:
            async with client.stream(method, path, **content) as response:
                yield response
        finally:
            self._idle.append(client)
