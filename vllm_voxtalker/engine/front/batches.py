"""Batches share some of the engine's slots, and take turns at them piece by piece."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
Result = TypeVar("Result")

# Set in an item's task, and so in the tasks that make its pieces.
_slots: ContextVar[asyncio.Semaphore | None] = ContextVar("batch slots", default=None)


def batch_slot() -> AbstractAsyncContextManager[Any]:
    """For one take, if this task works for a batch."""
    return _slots.get() or nullcontext()


class Batches:
    def __init__(self, slots: int) -> None:
        self._size = slots
        self._slots = asyncio.Semaphore(slots)
        self._open = 0

    async def run(
        self, say: Callable[[T], Coroutine[Any, Any, Result]], items: Iterable[T]
    ) -> list[Result]:
        """Each batch has an equal share of items under way, and never less than one.

        Only a take holds a slot, so an item that is long, or waits for its clip, blocks nobody.
        """
        tasks: list[asyncio.Task[Result]] = []
        under_way: set[asyncio.Task[Result]] = set()
        self._open += 1
        try:
            async with asyncio.TaskGroup() as group:
                for item in items:
                    while len(under_way) >= max(1, self._size // self._open):
                        _, under_way = await asyncio.wait(
                            under_way, return_when=asyncio.FIRST_COMPLETED
                        )
                    context = copy_context()
                    context.run(_slots.set, self._slots)
                    tasks.append(group.create_task(say(item), context=context))
                    under_way.add(tasks[-1])
                    await asyncio.sleep(0)  # or all would be prepared in one pass of the loop
        finally:
            self._open -= 1
        return [task.result() for task in tasks]
