"""Keeps the C allocator from handing audio buffers back to the system."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 64 << 20
LARGEST_KEPT_BUFFER = 8 << 20


def keep_freed_buffers() -> None:
    """For a process that relays audio. By default glibc returns large buffers as they are freed,
    and faulting their pages in again costs several times more than the work done in them."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BUFFER)
