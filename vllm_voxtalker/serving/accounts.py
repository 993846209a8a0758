"""What a request costs its tenant: a part of its rate, its metrics, and its line of usage."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_voxtalker.errors import RateError
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.metrics import accounted
from vllm_voxtalker.serving.request import Caller, Request, Sending
from vllm_voxtalker.serving.usage_log import UsageLog
from vllm_voxtalker.settings import Settings


class Allowance:
    """What one text takes of its tenant's `max_characters_per_minute`, over all API workers.

    A tenant has an allowance of up to a minute's characters, which refills steadily. A text may
    begin while any of it is left, and takes its whole length, so a long text leaves a debt. With
    no limit, this touches no shared number.
    """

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


class Accounts:
    def __init__(self, settings: Settings, numbers: SharedNumbers, base_model: str) -> None:
        self._numbers, self._longest_text = numbers, settings.max_text_characters
        folder = settings.usage_folder
        self._log = None if folder is None else UsageLog(folder, base_model)

    def allowance(self, caller: Caller) -> Allowance:
        return Allowance(self._numbers, caller, self._longest_text)

    @contextmanager
    def open(
        self, request: Request, characters: int, allowance: Allowance | None = None
    ) -> Iterator[None]:
        """Around all of a request. Raises `RateError` if its tenant may begin no text now.

        A text that is still being written brings its own `allowance`.
        """
        tenant = request.caller.tenant
        if tenant and tenant.max_characters_per_minute and request.sending is not Sending.BATCH:
            allowance = allowance or self.allowance(request.caller)
        try:
            with accounted(request):
                if allowance:
                    allowance.take(characters)
                yield
        finally:
            if self._log and request.is_counted:
                self._log.add(request)
            request.caller.rated_characters += (rated := _rated(request))
            if allowance:
                allowance.settle(rated)

    @contextmanager
    def open_batch(self, caller: Caller, characters: int) -> Iterator[None]:
        """Around its items' own accounts. To the rate, they are one text."""
        allowance = self.allowance(caller)
        allowance.take(characters)
        try:
            yield
        finally:
            allowance.settle(caller.rated_characters)

    def close(self) -> None:
        """Blocks until the usage is written."""
        if self._log:
            self._log.close()


def _rated(request: Request) -> int:
    """A request's own lexicon can make a sentence of each letter."""
    billed = request.usage.billed_characters
    is_respelt = billed and request.options.lexicon
    return max(billed, request.usage.spoken_characters) if is_respelt else billed
