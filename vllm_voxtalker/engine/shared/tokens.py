"""The token ids that stand for patches in vLLM's scheduler and prefix cache.

They lie past any vocabulary, so no prompt can hold one.
"""

from collections.abc import Iterator

LAST_PATCH = 2**24  # the stop head fired
BROKEN_PATCH = LAST_PATCH + 1  # the patch is not finite
BAD_ADAPTER = LAST_PATCH + 2  # the request's LoRA could not be loaded
FIRST_PATCH_ID = LAST_PATCH + 3


def patch_ids() -> Iterator[int]:
    """An id for each admission. All its patches get that id, so its cache blocks hash like
    nobody else's, and a preempted request never resumes on another's."""
    while True:
        yield from range(FIRST_PATCH_ID, 2**31)
