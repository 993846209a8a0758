"""One request's state, from its arrival to its last byte, and whose it is."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from vllm_voxtalker.audio.playback import PlaybackClock
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import Adapter
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.scheduling import Urgency
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.serving.hearing.checking import Verification
from vllm_voxtalker.serving.hearing.timing import WordTimes
from vllm_voxtalker.serving.plan import Take
from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant

CLIP = "(clip)"  # stands for `ref_audio` among the names of voices


@dataclass(eq=False)
class Caller:
    """One HTTP request or socket, with the totals for its line in the log.

    A speech call makes one `Request`. A batch makes one for each item, and a socket one for each
    utterance.
    """

    request_id: str = ""
    tenant: Tenant | None = None  # None on a server with no tenants
    key_owner: str | None = None  # whose valid key it carries, on any route, tenants or not
    key: str = field(default="", repr=False)  # that key
    has_token: bool = False  # in place of the key, so that it may only speak
    arrived: float = field(default_factory=time.monotonic)
    voices: dict[str, None] = field(default_factory=dict)  # in the order of first use
    characters: int = 0
    rated_characters: int = 0  # what its ended requests took of the tenant's rate
    audio_seconds: float = 0.0
    delivered_seconds: float = 0.0
    first_audio_seconds: float | None = None
    outcomes: set[str] = field(default_factory=set)  # the reasons of `voxtalker_finished`

    @property
    def tenant_name(self) -> str | None:
        return self.tenant.name if self.tenant else None

    @property
    def tenant_id(self) -> str | None:
        """What keeps one tenant's cache entries and counts from another's."""
        return self.tenant.unique_name if self.tenant else None

    @property
    def is_operator(self) -> bool:
        """With no tenants, every caller is."""
        return self.tenant is None or self.tenant.name == OPERATOR

    def has_adapter(self, name: str) -> bool:
        return self.tenant is None or self.is_operator or name in self.tenant.adapters


@dataclass(frozen=True, kw_only=True)
class SayOptions:
    """How a text is to be said, in terms that every protocol maps onto. The names are the API's."""

    model: str | None = None  # a LoRA's name, or None for the base model
    voice: str | None = None
    instructions: str | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    clone_mode: CloneMode | None = None
    seed: int | None = None
    markup: bool = True
    lexicon: Mapping[str, str] | None = None
    normalize: bool = False
    word_timestamps: bool = False
    verify: bool = False
    args: SpeechArgs


class Sending(Enum):
    STREAM = auto()  # a piece is held for a good take only while the client has audio buffered
    PIECES = auto()  # to a player, but each piece only once its take is final
    WHOLE = auto()  # as a file, when all of it is made
    BATCH = auto()  # likewise, to a client that would rather wait than be refused

    @property
    def is_file(self) -> bool:
        return self in (Sending.WHOLE, Sending.BATCH)

    def urgency(self, take: Take) -> Urgency:
        is_opening = take.piece == take.number == 0
        if not self.is_file:
            return Urgency.OPENING if is_opening else Urgency.CONTINUING
        return Urgency.WHOLE_OPENING if is_opening and self is Sending.WHOLE else Urgency.BACKGROUND


@dataclass(slots=True)
class Usage:
    characters: int = 0
    spoken_characters: int = 0  # of the pieces that were begun, as a lexicon left them
    prompt_tokens: int = 0
    clip_tokens: int = 0
    patches: int = 0
    made_seconds: float = 0.0  # speech at the model's own pace, and pauses; no discarded take
    delivered_seconds: float = 0.0  # as the client plays it, of what it has been sent

    @property
    def billed_characters(self) -> int:
        """A text that got no speech costs nothing."""
        return self.characters if self.made_seconds else 0


@dataclass(eq=False)
class Request:
    """One text on its way to becoming audio. `Pipeline.request` makes it.

    Attributes:
        work: What each of its takes costs the GPU in a step.
        waited: The seconds that it spent at the gate, which count towards `max_wait_seconds`.
        word_times: If they were asked for. Somebody must take them while the audio is taken.
        verification: If it was asked for. It is complete once the audio has ended.
        fingerprint, size: Known with the first bytes. Only a file has a size.
        finish_reason: Once the audio has ended: `length` if any of the speech was cut.
        models: The LoRAs that its takes used, in order, with None for the base model.
        outcome: Once it has ended: its reason in `voxtalker_finished`.
    """

    caller: Caller
    options: SayOptions
    output: Output
    sending: Sending
    adapter: Adapter | None
    seed: int
    work: int
    word_times: WordTimes | None = None
    verification: Verification | None = None
    arrived: float = field(default_factory=time.monotonic)
    is_counted: bool = True  # in the metrics; the server's own warm-up is not
    waited: float = 0.0
    clock: PlaybackClock = field(default_factory=PlaybackClock)
    usage: Usage = field(default_factory=Usage)
    fingerprint: str = ""
    size: int = 0
    finish_reason: str = "stop"
    models: dict[str | None, None] = field(default_factory=dict)
    outcome: str = ""
