"""A tenant's `max_characters_per_minute`, over all API workers. It is a check: nobody queues here.

A tenant has an allowance of up to a minute's characters, which refills steadily. A text may begin
while any of it is left, and takes its whole length, so a long text leaves a debt.
"""

import math
import time

from vllm_voxtalker.errors import RateError
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.request import Caller


class Allowance:
    """What one text takes of its tenant's allowance. With no limit, it touches no shared number."""

    def __init__(self, numbers: SharedNumbers, caller: Caller, longest_text: int) -> None:
        self._numbers, self._caller, self._longest_text = numbers, caller, longest_text
        self._taken = self._unchecked = 0

    def take(self, characters: int) -> None:
        """For the text so far. Raises `RateError` if it may not begin.

        A socket's text could grow for ever, so each `longest_text` of it begins anew.
        """
        if (more := characters - self._taken) > self._unchecked:
            self._check()
            self._unchecked = self._longest_text
        self._unchecked -= more
        self._add(more)
        self._taken = characters

    def settle(self, characters: int) -> None:
        """In the end, the text took this many. A later `take` goes on with the same text."""
        self._add(characters - self._taken)
        self._taken = 0

    @property
    def _limit(self) -> int | None:
        """It may change while a socket is open."""
        return self._caller.tenant.max_characters_per_minute if self._caller.tenant else None

    def _check(self) -> None:
        if (limit := self._limit) and (debt := self._add(0) - limit) >= 0:
            seconds = math.floor(60 * debt / limit) + 1
            raise RateError(
                f"The limit of {limit} characters a minute is reached. Try again in {seconds} s.",
                seconds,
            )

    def _add(self, characters: int) -> float:
        """Returns how much of the allowance is in use. A new limit starts with none."""
        if (limit := self._limit) is None:
            return 0
        name = f"{self._caller.tenant_id}-{limit}"
        spent, lapsed = self._numbers[f"spent-{name}"], self._numbers[f"lapsed-{name}"]
        # Workers set `lapsed` before they add to `spent`, and read them the other way round. So
        # when two find the allowance full at once, neither forgives what the other has spent.
        unused = time.monotonic() * limit / 60 - spent.total
        if (in_use := lapsed.total - unused) < 0:
            lapsed.set(unused)
        spent.add(characters)
        return max(0, in_use) + characters
