"""Makes Hopper take the path of other cards: FlashAttention 2, piecewise graphs, and cuBLAS."""

from typing import Any

EXTENSION = "benchmarks.other_cards.worker.AsAda"
OPTIONS: dict[str, Any] = {
    "attention_config": {"flash_attn_version": 2},
    "worker_extension_cls": EXTENSION,
}
FLAGS = ["--attention-config.flash_attn_version=2", f"--worker-extension-cls={EXTENSION}"]
