"""One value for all that decides how a request sounds, and that the request itself doesn't hold.

Books keep it for good. If its value changes for a server that is as it was, they are said again.
"""

import hashlib
import json
from functools import lru_cache

from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon

# The other settings change when speech is made, or whether, but not how it sounds.
_HEARD_SETTINGS = {
    "float32_vae",
    "solver",
    "inference_timesteps",
    "cfg_cutoff_ratio",
    "piece_words",
}
_AMPLE_POSITIONS = 4096  # with fewer, pieces may be cut to fit


class Fingerprints:
    def __init__(self, engine: SpeechEngine, lexicon: Lexicon | None) -> None:
        self._engine = engine
        self._server = _digest(
            engine.weights.base,
            engine.settings.model_dump(include=_HEARD_SETTINGS, exclude_defaults=True),
            min(engine.positions, _AMPLE_POSITIONS),
            dict(lexicon.entries) if lexicon else {},
        )

    def of(self, model: str | None, voice: LoadedVoice) -> str:
        name = voice.adapter or model
        lora = self._engine.adapters.get(name) if name else None
        return _joined(self._server, lora and self._engine.weights.of_adapter(lora), voice.digest)


def _digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


_joined = lru_cache(4096)(_digest)  # every request asks
