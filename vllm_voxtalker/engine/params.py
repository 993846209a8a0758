"""What a request's `SamplingParams` mean for speech, checked in the front end.

An exception in the worker would kill the engine, so nothing there checks them again.
"""

from dataclasses import asdict, dataclass, fields
from typing import Any

import torch
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model import limits

VLLM_DEFAULTS = SamplingParams()

# Options that work, or that only shape text, of which there is none. Any other must be unset.
HONOURED = {
    *("n", "seed", "max_tokens", "min_tokens", "ignore_eos", "extra_args"),
    *("output_kind", "stream_interval", "skip_clone", "skip_reading_prefix_cache"),
    *("detokenize", "skip_special_tokens", "spaces_between_special_tokens"),
}
TEXT_ONLY = [
    name
    for name in SamplingParams.__struct_fields__
    if name not in HONOURED and not name.startswith("_")
]


@dataclass(frozen=True)
class SpeechArgs:
    """A request's `extra_args`."""

    cfg_value: float = limits.DEFAULT_GUIDANCE
    inference_timesteps: int = limits.DEFAULT_FLOW_STEPS
    max_new_tokens: int | None = None  # unlike `max_tokens`, it can be told from vLLM's default

    @classmethod
    def of(cls, params: SamplingParams) -> "SpeechArgs":
        return cls(**params.extra_args or {})

    def check(self) -> None:
        _check("cfg_value", self.cfg_value, (int, float), 0, limits.MAX_GUIDANCE)
        steps = limits.MIN_FLOW_STEPS, limits.MAX_FLOW_STEPS
        _check("inference_timesteps", self.inference_timesteps, (int,), *steps)
        if self.max_new_tokens is not None:
            _check("max_new_tokens", self.max_new_tokens, (int,), 1, 2**31 - 1)


def build_params(args: SpeechArgs, seed: int | None) -> SamplingParams:
    args.check()
    if seed is not None:
        _check_seed(seed)
        seed %= 2**63  # the same noise; vLLM would read -1 as no seed
    return SamplingParams(seed=seed, max_tokens=None, detokenize=False, extra_args=asdict(args))


def length_limit(params: SamplingParams, text_tokens: int) -> int:
    """The most patches that a request may have. vLLM's default of 16 tokens counts as no limit."""
    max_tokens = None if params.max_tokens == VLLM_DEFAULTS.max_tokens else params.max_tokens
    bounds = limits.patch_cap(text_tokens), max_tokens, SpeechArgs.of(params).max_new_tokens
    return min(bound for bound in bounds if bound is not None)


def _check(name: str, value: Any, types: tuple[type, ...], low: float, high: float) -> None:
    # Exact types: vLLM can't serialise NumPy's numbers, and would hang.
    if type(value) not in types or not low <= value <= high:
        kind = "a number" if float in types else "an integer"
        raise InvalidRequestError(
            f"{name} must be {kind} from {low} to {high}, not {value!r}.", name
        )


def _check_seed(seed: Any) -> None:
    _check("seed", seed, (int,), -(2**63), 2**63 - 1)


def _is_set(params: SamplingParams, name: str) -> bool:
    value, default = getattr(params, name), getattr(VLLM_DEFAULTS, name)
    return value is not None and (default is None or value != default)


class Validator(LogitsProcessor):
    """Never sees logits. vLLM calls `validate_params` on every way into the engine."""

    @classmethod
    def validate_params(cls, params: SamplingParams) -> None:
        if used := [name for name in TEXT_ONLY if _is_set(params, name)]:
            raise InvalidRequestError(f"This model makes speech, so {used[0]} can't be set.")
        known = [field.name for field in fields(SpeechArgs)]
        if unknown := [key for key in params.extra_args or {} if key not in known]:
            raise InvalidRequestError(f"extra_args takes {', '.join(known)}, not {unknown[0]!r}.")
        SpeechArgs.of(params).check()
        if params.seed is not None:
            _check_seed(params.seed)
        if params.max_tokens is not None:
            _check("max_tokens", params.max_tokens, (int,), 1, 2**31 - 1)
        _check("min_tokens", params.min_tokens, (int,), 0, limits.MAX_PATCHES)
        if type(params.ignore_eos) is not bool:
            raise InvalidRequestError(f"ignore_eos must be a bool, not {params.ignore_eos!r}.")
        params.detokenize = False  # patch ids have no text, and looking for it is slow

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        return logits
