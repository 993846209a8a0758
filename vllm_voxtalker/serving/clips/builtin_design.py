"""How a built-in voice is designed, by a server and offline alike."""

from vllm_voxtalker.engine.front.service import Chunk, Engine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import SynthesisError
from vllm_voxtalker.model.limits import DEFAULT_FLOW_STEPS
from vllm_voxtalker.serving.plan import seed_of
from vllm_voxtalker.serving.retakes import TAKES, has_run_away
from vllm_voxtalker.serving.speaker_prompt import SpeakerPrompt
from vllm_voxtalker.voices.builtin import RECIPES, SAMPLE_TEXT
from vllm_voxtalker.voices.file import Voice, VoiceInfo


class BuiltinDesign:
    """Say `prompt` with each seed until a take gives a voice.

    It is one piece, which no lexicon, `piece_words` or `solver` changes, in steps of its own.
    """

    args = SpeechArgs(inference_timesteps=DEFAULT_FLOW_STEPS, solver="euler", alone=True)

    def __init__(self, name: str, engine: Engine) -> None:
        self._description, seed = RECIPES[name]
        self._name, self._engine = name, engine
        self.prompt = SpeakerPrompt().described(self._description).for_text(SAMPLE_TEXT)
        self.seeds = [seed_of(seed, 0, take) for take in range(TAKES)]

    def voice_of(self, take: Chunk) -> Voice | None:
        if take.finish_reason != "stop" or has_run_away([take]):
            return None
        info = VoiceInfo(
            name=builtin_name(self._name, self._engine),
            file_size=take.audio.samples.nbytes,
            ref_text=SAMPLE_TEXT,
            speaker_description=self._description,
        )
        return Voice(info, take.audio)

    def failure(self) -> SynthesisError:
        return SynthesisError(
            f"The built-in voice {self._name} could not be designed: its speech did not end in "
            f"time, or within --max-model-len {self._engine.positions}."
        )


def builtin_name(name: str, engine: Engine) -> str:
    """As it is stored: a test checkpoint must not leave its built-in voices to the real model."""
    shape = engine.config.scaffold
    return f"{name}@{shape.hidden}x{shape.layers}"
