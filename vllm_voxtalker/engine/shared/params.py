"""What a request's `SamplingParams` mean for speech, checked in the front end.

An exception in the worker would kill the engine, so nothing there checks them again.
"""

import math
import random
from dataclasses import dataclass, fields
from types import NoneType
from typing import Any, get_args

import torch
from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from vllm_voxtalker.audio.formats import MAX_SPEED
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model import limits
from vllm_voxtalker.settings import Settings

VLLM_DEFAULTS = SamplingParams()

# Options that work, or that only shape text, of which there is none. Any other must be unset.
# Types are exact: the engine never answers a request that it can't decode.
HONOURED: dict[str, tuple[type, ...]] = {
    "n": (int,),
    "seed": (int, NoneType),
    "max_tokens": (int, NoneType),
    "min_tokens": (int,),
    "ignore_eos": (bool,),
    "extra_args": (dict, NoneType),
    "output_kind": (RequestOutputKind,),
    "stream_interval": (int, NoneType),
    "skip_clone": (bool,),
    "skip_reading_prefix_cache": (bool, NoneType),
    "detokenize": (bool,),
    "skip_special_tokens": (bool,),
    "spaces_between_special_tokens": (bool,),
}
TEXT_ONLY = [
    name
    for name in SamplingParams.__struct_fields__
    if name not in HONOURED and not name.startswith("_")
]


@dataclass(frozen=True)
class SpeechArgs:
    """A request's `extra_args`. The steps and the solver, where None, are the settings'."""

    cfg_value: float = limits.DEFAULT_GUIDANCE
    inference_timesteps: int | None = None
    max_new_tokens: int | None = None  # unlike `max_tokens`, it can be told from vLLM's default
    solver: limits.SolverName | None = None
    # Private, for built-in voices: it shares no step, so no other request changes its samples.
    alone: bool = False
    # Private, from a server: how fast its client plays, and how much of its deadline is spent.
    playback_speed: float = 1
    waited_seconds: float = 0

    @classmethod
    def of(cls, params: SamplingParams) -> "SpeechArgs":
        return cls(**params.extra_args or {})

    def flow(self, settings: Settings) -> tuple[int, limits.SolverName]:
        steps = self.inference_timesteps or settings.inference_timesteps
        return steps, self.solver or settings.solver

    def check(self) -> None:
        _check("cfg_value", self.cfg_value, (int, float), 0, limits.MAX_GUIDANCE)
        if self.inference_timesteps is not None:
            steps = limits.MIN_FLOW_STEPS, limits.MAX_FLOW_STEPS
            _check("inference_timesteps", self.inference_timesteps, (int,), *steps)
        names = get_args(limits.SolverName)
        if type(self.solver) not in (str, NoneType) or self.solver not in (None, *names):
            raise InvalidRequestError(
                f"solver must be {' or '.join(names)}, not {self.solver!r}.", "solver"
            )
        if self.max_new_tokens is not None:
            _check("max_new_tokens", self.max_new_tokens, (int,), 1, 2**31 - 1)
        _check("playback_speed", self.playback_speed, (int, float), 1, MAX_SPEED)
        _check("waited_seconds", self.waited_seconds, (int, float), 0, math.inf)
        if type(self.alone) is not bool:
            raise InvalidRequestError(f"alone must be True or False, not {self.alone!r}.", "alone")


def build_params(args: SpeechArgs, seed: int | None) -> SamplingParams:
    args.check()
    if seed is not None:
        _check_seed(seed)
        seed %= 2**63  # the same noise; vLLM would read -1 as no seed
    return SamplingParams(seed=seed, max_tokens=None, detokenize=False, extra_args=dict(vars(args)))


def seed_source(config: Any, rank: int) -> random.Random:
    """For requests with no seed. vLLM's `--seed` repeats them, unless it is its default of 0."""
    seed = config.model_config.seed
    return random.Random(f"{seed} {rank}") if seed else random.SystemRandom()


def length_limit(params: SamplingParams, text_tokens: int) -> int:
    """The most patches that a request may have. vLLM's default of 16 tokens counts as no limit."""
    max_tokens = None if params.max_tokens == VLLM_DEFAULTS.max_tokens else params.max_tokens
    bounds = limits.patch_cap(text_tokens), max_tokens, SpeechArgs.of(params).max_new_tokens
    return min(bound for bound in bounds if bound is not None)


def _check(name: str, value: Any, types: tuple[type, ...], low: float, high: float) -> None:
    if type(value) not in types or not low <= value <= high:
        kind = "a number" if float in types else "an integer"
        raise InvalidRequestError(
            f"{name} must be {kind} from {low} to {high}, not {value!r}.", name
        )


def _check_seed(seed: Any) -> None:
    _check("seed", seed, (int,), -(2**63), 2**63 - 1)


def _is_set(params: SamplingParams, name: str) -> bool:
    value, default = getattr(params, name), getattr(VLLM_DEFAULTS, name)
    types = (int, float) if type(default) is float else (type(default),)
    return type(value) not in types or value != default


class Validator(LogitsProcessor):
    """Never sees logits. vLLM calls `validate_params` on every way into the engine."""

    @classmethod
    def validate_params(cls, params: SamplingParams) -> None:
        if used := [name for name in TEXT_ONLY if _is_set(params, name)]:
            raise InvalidRequestError(f"This model makes speech, so {used[0]} can't be set.")
        for name, types in HONOURED.items():
            if type(value := getattr(params, name)) not in types:
                raise InvalidRequestError(
                    f"{name} must be of type {types[0].__name__}, not {value!r}."
                )
        known = [field.name for field in fields(SpeechArgs)]
        if unknown := [key for key in params.extra_args or {} if key not in known]:
            raise InvalidRequestError(f"extra_args takes {', '.join(known)}, not {unknown[0]!r}.")
        (args := SpeechArgs.of(params)).check()
        if args.alone:  # cached blocks were computed beside other requests
            params.skip_reading_prefix_cache = True
        if params.seed is not None:
            _check_seed(params.seed)
        for name in ("max_tokens", "min_tokens", "stream_interval"):
            _check(name, getattr(params, name) or 0, (int,), 0, 2**31 - 1)
        params.detokenize = False  # patch ids have no text, and looking for it is slow

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        return logits
