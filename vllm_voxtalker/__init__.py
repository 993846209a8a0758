"""Speech from VoxCPM2 with stock vLLM.

The names in `__all__` are the public Python API. Every submodule is private.
"""

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.errors import InvalidRequestError, SynthesisError
from vllm_voxtalker.offline import Speech, audio_of, make_params, make_prompt, narrate

__all__ = [
    "Audio",
    "InvalidRequestError",
    "Speech",
    "SynthesisError",
    "audio_of",
    "make_params",
    "make_prompt",
    "narrate",
]
