"""Prints each requirement as it is decided, so that one failure hides no other."""

from collections.abc import Iterable

from vllm_voxtalker.text.printable import printable


class CheckError(RuntimeError):
    """A check can't go on. The message says why."""


class Findings:
    def __init__(self) -> None:
        self.failed: list[str] = []
        self.unmeasured: list[str] = []

    def require(self, name: str, is_met: bool, measured: str, details: Iterable[str] = ()) -> None:
        if not is_met:
            self.failed.append(name)
        self._print("ok" if is_met else "FAIL", name, measured, details)

    def note(self, name: str, measured: str, details: Iterable[str] = ()) -> None:
        self._print("", name, measured, details)

    def not_measurable(self, name: str, reason: str, details: Iterable[str] = ()) -> None:
        self.unmeasured.append(name)
        self._print("n/a", name, f"not measurable: {reason}", details)

    def conclude(self) -> int:
        """Print the outcome, and return the exit status."""
        outcome = f"FAILED: {'; '.join(self.failed)}." if self.failed else "PASSED."
        gaps = f" Not measurable: {'; '.join(self.unmeasured)}." if self.unmeasured else ""
        print(outcome + gaps, flush=True)
        return 1 if self.failed else 0

    @staticmethod
    def _print(mark: str, name: str, measured: str, details: Iterable[str]) -> None:
        lines = f"{mark:4} {name}: {measured}", *details  # these may quote a server
        print(*map(printable, lines), sep="\n       ", flush=True)
