"""What a request costs its tenant: a part of its rate, its metrics, and its line of usage."""

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.metrics import accounted
from vllm_voxtalker.serving.rates import Allowance
from vllm_voxtalker.serving.request import Caller, Request, Sending
from vllm_voxtalker.serving.usage_log import UsageLog
from vllm_voxtalker.settings import Settings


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
