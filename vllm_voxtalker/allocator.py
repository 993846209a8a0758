"""Fits the C allocator and Python's garbage collector to a process that relays audio."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 64 << 20
LARGEST_KEPT_BUFFER = 8 << 20
# More than the count of live objects swings by, as streams start and end. In overload it
# swings further, as hundreds of requests wait and are refused.
OBJECTS_BETWEEN_COLLECTIONS, OBJECTS_IN_OVERLOAD = 20_000, 120_000
# Every second collection takes in the middle generation, so that it never grows long. By default it
# would gather eleven collections' survivors, and walk them all in one pause.
OLDER_THRESHOLDS = 0, 100
REFUSED_BYTES_BETWEEN_COLLECTIONS = 32 << 20


class RefusalCollector:
    """A refusal's exception often holds the input in a cycle, and the collector goes by the
    count of objects, not their size."""

    def __init__(self) -> None:
        self._bytes = 0

    def refused(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= REFUSED_BYTES_BETWEEN_COLLECTIONS:
            self._bytes = 0
            gc.collect()


def tune_allocator() -> None:
    _keep_freed_buffers()
    _collect_less_often()


def pace_collections(is_overloaded: bool) -> None:
    """Rarer collections save time, but each is a longer pause. A user's own threshold stays."""
    if gc.get_threshold()[0] in (OBJECTS_BETWEEN_COLLECTIONS, OBJECTS_IN_OVERLOAD):
        gc.set_threshold(OBJECTS_IN_OVERLOAD if is_overloaded else OBJECTS_BETWEEN_COLLECTIONS)


def collect_while_idle() -> None:
    """A full collection is quick with no stream open, and puts off the next, which might not be."""
    if gc.isenabled() and gc.get_count()[2]:
        gc.collect()


@contextmanager
def heap_set_aside() -> Iterator[None]:
    """No collection in this block walks the objects from before it."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _keep_freed_buffers() -> None:
    """By default glibc returns large buffers as they are freed, and faulting their pages in again
    costs several times more than the work done in them."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BUFFER)


def _collect_less_often() -> None:
    """A collection walks every open stream's objects and finds no garbage. With hundreds of
    streams, that pause is long enough for a new one to run dry."""
    if 0 < gc.get_threshold()[0] < OBJECTS_BETWEEN_COLLECTIONS:  # zero turns the collector off
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, *OLDER_THRESHOLDS)
