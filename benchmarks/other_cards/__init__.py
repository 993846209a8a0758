"""Makes Hopper take the path of other cards. Our kernels then use only what Ampere has; cuBLAS
still uses all of the card."""

from typing import Any

EXTENSION = "benchmarks.other_cards.worker.AsAda"
OPTIONS: dict[str, Any] = {"worker_extension_cls": EXTENSION}
FLAGS = [f"--worker-extension-cls={EXTENSION}"]
