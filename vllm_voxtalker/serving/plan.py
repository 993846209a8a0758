"""The decisions about a text: its pieces and pauses, and their voices and seeds.

Nothing here waits or imports vLLM. `Narration` carries a plan out in a server, and `narrate` does
so offline.
"""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, SpeakerPrompt, speaker_prompt_for
from vllm_voxtalker.serving.speakers import Speaker, TextBudget
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.text.script import Pause, Piece
from vllm_voxtalker.voices.file import DEFAULT_VOICE, fold_name

if TYPE_CHECKING:
    from vllm_voxtalker.engine.front.service import Engine

# A folded name from a <voice> tag, or None for the request's own voice.
VoiceName = str | None
# The request's own voice, given the description that its text opens with.
OwnPrompt = Callable[[str | None], SpeakerPrompt]


class Cue(NamedTuple):
    """Seconds of silence, and then a piece. Only a text's last cue can have none."""

    pause: float
    piece: Piece | None = None
    voice_name: VoiceName = None


class Take(NamedTuple):
    """One attempt at a piece. The opening piece's first take has the request's own noise."""

    prompt: dict[str, Any]
    seed: int
    piece: int
    number: int = 0
    adapter: str | None = None


class Plan:
    """Step the reader to its end, `describe`, add each `missing_speaker`, and take cues."""

    def __init__(
        self, engine: "Engine", own: OwnPrompt, seed: int | None, cap: int | None = None
    ) -> None:
        self._engine, self._own, self._cap = engine, own, cap
        self._pieces = count()
        self._cues: deque[Cue] = deque()
        self._pause = 0.0
        self._opened: set[VoiceName] = set()
        self._description: str | None = None
        self.speakers: dict[VoiceName, Speaker] = {}
        self.seed = new_seed(engine) if seed is None else seed

    def describe(self, reader: Reader) -> None:
        """Set the request's own speaker, with the text's description as it stands."""
        if None not in self.speakers or reader.description != self._description:
            self._description = reader.description
            self.speakers[None] = Speaker.of(self._own(self._description), self._engine, self._cap)

    def missing_speaker(self, reader: Reader) -> str | None:
        """The next name in the text that has no speaker yet."""
        return next(
            (name for name in reader.voices if voice_name_of(name) not in self.speakers), None
        )

    def add_speaker(self, name: str, voice: LoadedVoice) -> None:
        """A named voice takes nothing from the request's: no description, transcript or mode."""
        speaker_prompt = speaker_prompt_for(voice, None, None, None)
        self.speakers[voice_name_of(name)] = Speaker.of(speaker_prompt, self._engine, self._cap)

    @property
    def is_tight(self) -> bool:
        """Whether `cut` may yet refuse a piece, so that a whole text should be cut beforehand."""
        return any(speaker.opening_budget.is_tight for speaker in self.speakers.values())

    def cut(self, reader: Reader) -> bool:
        """Take one more part of the text, if the reader has one ready."""
        part = reader.take(lambda name: self._budget(voice_name_of(name)).words)
        if isinstance(part, Pause):
            self._pause += part.seconds
        elif part is not None:
            voice_name = voice_name_of(part.voice)
            pieces = self._budget(voice_name).fit(part)
            if (
                len(pieces) > 1 and voice_name not in self._opened
            ):  # the later ones will have a clip
                pieces = self.speakers[voice_name].budget.fit(part)
            self._opened.add(voice_name)
            for piece in pieces:
                self._cues.append(Cue(self._pause, piece, voice_name))
                self._pause = 0
        return part is not None

    def next_cue(self, reader: Reader) -> Cue | None:
        """None if the text has ended, or if more of it must come first."""
        while not self._cues and self.cut(reader):
            pass
        if self._cues:
            return self._cues.popleft()
        if self._pause and reader.is_finished:
            cue, self._pause = Cue(self._pause), 0
            return cue
        return None

    def has_ended(self, reader: Reader) -> bool:
        return reader.is_finished and not self._cues and not self._pause

    def begin(self, cue: Cue) -> Take:
        """The first take of the next piece."""
        assert cue.piece is not None
        speaker_prompt, piece = self.speakers[cue.voice_name].speaker_prompt, next(self._pieces)
        seed = seed_of(self.seed, piece, 0)
        return Take(
            speaker_prompt.for_text(cue.piece.text), seed, piece, adapter=speaker_prompt.adapter
        )

    def _budget(self, voice_name: VoiceName) -> TextBudget:
        speaker = self.speakers[voice_name]
        return speaker.budget if voice_name in self._opened else speaker.opening_budget


def new_seed(engine: "Engine") -> int:
    return engine.seeds.getrandbits(53)  # which survive JavaScript's JSON numbers


def voice_name_of(name: str | None) -> VoiceName:
    return None if name is None else fold_name(name) or DEFAULT_VOICE


def seed_of(seed: int, piece: int, take: int) -> int:
    return (seed + (piece << 32) + take) % 2**63
