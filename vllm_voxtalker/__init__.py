"""Speech from VoxCPM2 with stock vLLM.

The names in `__all__` are the public Python API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from vllm_voxtalker.errors import InvalidRequestError, SynthesisError

__all__ = [
    "Audio",
    "InvalidRequestError",
    "Speech",
    "SynthesisError",
    "audio_of",
    "make_params",
    "make_prompt",
    "narrate",
    "speak_rows",
]

if TYPE_CHECKING:
    from vllm_voxtalker.audio.waveform import Audio
    from vllm_voxtalker.entrypoints.offline import (
        Speech,
        audio_of,
        make_params,
        make_prompt,
        narrate,
        speak_rows,
    )
else:
    # Every vLLM process imports this package, whatever its model, and only logs a failure.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("vllm_voxtalker.entrypoints.offline"), name)
