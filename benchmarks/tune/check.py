"""Runs in the tuner's worker processes."""

from typing import Any

from triton.runtime.errors import OutOfResources


def is_usable(case: Any, plan: Any) -> bool:
    """Whether the plan compiles, fits the card and gives the right result."""
    try:
        error = case.error(plan)
    except (OutOfResources, RuntimeError) as failure:
        print(f"{plan} is left out: {str(failure)[:60]}", flush=True)
        return False
    if not error < 0.02:
        print(f"{plan} is left out: it is off by {error:.2g} for {case}", flush=True)
    return error < 0.02
