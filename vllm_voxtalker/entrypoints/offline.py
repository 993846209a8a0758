"""The public helpers for `LLM.generate` and Ray Data. They import either only when called."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm_voxtalker.audio.read.clip import decode_clip, without_offset
from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.client.checkpoint import DEFAULT_CHECKPOINT
from vllm_voxtalker.engine.shared.prompts import as_clip, as_model_clip
from vllm_voxtalker.model import limits
from vllm_voxtalker.model.prompt import CloneMode
from vllm_voxtalker.serving.hearing.checking import Verification
from vllm_voxtalker.serving.hearing.wording import TimedWord
from vllm_voxtalker.serving.plan import Plan
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, speaker_prompt_for
from vllm_voxtalker.text.cleaning import check_has_speech, clean_text, split_description
from vllm_voxtalker.text.pronunciation.lexicon_files import LexiconSource, load_lexicon
from vllm_voxtalker.text.pronunciation.normalising import load_normaliser
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.workers.listener.files import no_listener

if TYPE_CHECKING:
    from ray.data import Dataset
    from vllm import LLM, CompletionOutput, RequestOutput, SamplingParams

Clip = str | os.PathLike[str] | bytes | Audio | tuple[Samples, int]


@dataclass(frozen=True, eq=False)
class Speech(Audio):
    """Audio with the seed that repeats it. `finish_reason` is `length` if a piece was cut.

    Attributes:
        words: With `word_timestamps`: each has a `word`, a `start` and an `end`, in seconds.
        estimated: With `word_timestamps`: whether they were timed with no listener.
        verification: With `verify`: what was said again, and what is still in doubt.
    """

    seed: int
    finish_reason: str
    words: list[TimedWord] | None = None
    estimated: bool | None = None
    verification: Verification | None = None


def make_prompt(
    text: str,
    *,
    ref_audio: Clip | list[Clip] | None = None,
    ref_text: str | None = None,
    clone_mode: CloneMode | None = None,
) -> dict[str, Any]:
    """A prompt that says `text` in one take, in the voice of `ref_audio` if that is given.

    The text is cleaned, but its markup is not read: pauses and voices need `narrate`.

    Args:
        text: What to say. `(description)text` designs a voice.
        ref_audio: An audio file's path or bytes, an `Audio`, or `(samples, rate)`. A list of two
            gives a reference and a different clip to continue.
        ref_text: What the clip says. With it and no description, the speech continues the clip.
        clone_mode: Overrides that choice; `both` uses the clip in both ways.
    """
    text = clean_text(text)
    check_has_speech(text)
    description, text = split_description(text)
    speaker_prompt = speaker_prompt_for(
        LoadedVoice(_load_clips(ref_audio)), ref_text, clone_mode, description
    )
    while description is not None:
        description, text = split_description(text)
        speaker_prompt = speaker_prompt.described(description)
    return speaker_prompt.for_text(text)


def make_params(
    *,
    seed: int | None = None,
    cfg_value: float = limits.DEFAULT_GUIDANCE,
    inference_timesteps: int | None = None,
    solver: limits.SolverName | None = None,
    max_new_tokens: int | None = None,
) -> "SamplingParams":
    """Sampling parameters for speech.

    Args:
        seed: Fixes the noise. Absent, each request gets a random one.
        cfg_value: Guidance, from 0 to 10.
        inference_timesteps: Flow steps, from 2 to 50. Absent, the setting's, by default 10.
        solver: `euler`, or `ab2` for second order. Absent, the setting's, by default `euler`.
        max_new_tokens: A cap on the length, in patches of 160 ms.
    """
    from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params

    return build_params(SpeechArgs(cfg_value, inference_timesteps, max_new_tokens, solver), seed)


def audio_of(output: "RequestOutput | CompletionOutput") -> Audio:
    """The speech in one of `LLM.generate`'s outputs. With `n` above 1, pass `output.outputs[i]`.

    Raises `SynthesisError` if the request failed.
    """
    from vllm import RequestOutput

    from vllm_voxtalker.engine.shared.channel import read_audio

    return read_audio(output.outputs[0] if isinstance(output, RequestOutput) else output)


def narrate(
    llm: "LLM",
    text: str,
    *,
    ref_audio: Clip | list[Clip] | None = None,
    ref_text: str | None = None,
    clone_mode: CloneMode | None = None,
    seed: int | None = None,
    cfg_value: float = limits.DEFAULT_GUIDANCE,
    inference_timesteps: int | None = None,
    solver: limits.SolverName | None = None,
    lora_request: Any = None,
    markup: bool = True,
    lexicon: LexiconSource = None,
    normalize: bool = False,
    word_timestamps: bool = False,
    verify: bool = False,
) -> Speech:
    """Say a text of any length, as the server does for a wav file.

    The text is split into pieces, which run in batches, and a piece that runs away is said again.
    The other arguments are those of `make_prompt`, `make_params` and `LLM.generate`.

    Args:
        markup: Read Markdown, pauses, `<voice name>` and a leading `(description)`.
        lexicon: A map from words or phrases to their spellings or phonemes, or a file of them.
        normalize: Spell out numbers, dates, money and units.
        word_timestamps: Time each word, by the `listener` setting's model or else by estimate.
        verify: Say again a piece whose words come out wrong. It needs the `listener` setting.
    """
    from vllm_voxtalker.engine.front.service import OfflineEngine
    from vllm_voxtalker.engine.shared.params import SpeechArgs, build_params
    from vllm_voxtalker.serving.offline_narration import (
        audio_from,
        say_whole,
        verification_of,
        words_of,
    )

    engine = OfflineEngine(llm, lora_request)
    is_heard = word_timestamps or verify
    recogniser = engine.recogniser() if is_heard else None
    if verify and recogniser is None:
        raise no_listener("verify")
    args = SpeechArgs(cfg_value, inference_timesteps, solver=solver)
    build_params(args, seed)  # checks the seed before others are derived from it
    own, shared = load_lexicon(lexicon), load_lexicon(engine.settings.lexicon)
    if normalize:
        load_normaliser()
    spellings = own.over(shared) if own else shared
    reader = Reader.of(text, ReadingOptions(markup, spellings, normalize, keep_source=is_heard))
    clips = tuple(as_model_clip(clip, engine.clip_rate) for clip in _load_clips(ref_audio))
    plan = Plan(
        engine, speaker_prompt_for(LoadedVoice(clips), ref_text, clone_mode, None).described, seed
    )
    made = say_whole(engine, plan, reader, args, OfflineEngine(llm), recogniser if verify else None)
    is_cut = any(chunk.finish_reason != "stop" for _, chunk, _ in made if chunk)
    return Speech(
        audio_from(made, engine.rate).samples,
        engine.rate,
        plan.seed,
        "length" if is_cut else "stop",
        words_of(made, reader, recogniser) if word_timestamps else None,
        recogniser is None if word_timestamps else None,
        verification_of(made, reader) if verify else None,
    )


def speak_rows(
    rows: "Dataset",
    model: str = DEFAULT_CHECKPOINT,
    *,
    gpus: int | None = None,
    batch_size: int = 64,
    listener: str | None = None,
    voices_folder: str | os.PathLike[str] | None = None,
    vllm_flags: Sequence[str] = (),
    **defaults: Any,
) -> "Dataset":
    """Add a step to a Ray Data pipeline that says each row, as `voxtalker dataset` does.

    Rows keep their columns, and get `audio` (a file's bytes), `duration`, `seed`, `finish_reason`,
    `words`, `verification` (as JSON) and `error`. A bad row has only an `error`, and stops nothing.

    Args:
        rows: They need a `text` column, and may have an `id` and any of the speech fields.
        model: The checkpoint. Every node must be able to load it.
        gpus: How many engines to start, one on each. Absent, all of the cluster's; with 0, or in
            a cluster that has none, one engine runs on a CPU.
        batch_size: Rows in a batch. An engine works on eight batches at a time.
        listener: The Whisper model for `verify` and `word_timestamps`.
        voices_folder: Where stored voices are kept.
        vllm_flags: Flags of `vllm serve`, for each engine.
        defaults: Speech fields for the rows that have none, such as `voice="nova"`. A `seed` is
            mixed with each row's id, or with its text if it has no id.
    """
    from vllm_voxtalker.dataset import cluster
    from vllm_voxtalker.dataset.engine import engine_arguments
    from vllm_voxtalker.dataset.fields import read_fields
    from vllm_voxtalker.dataset.step import SpeechStep

    fields = read_fields(defaults, Path.cwd())
    args = Namespace(model=model, listener=listener, voices_folder=voices_folder, verbose=False)
    args.vllm_flags, args.verify = list(vllm_flags), fields.get("verify", False)
    arguments = engine_arguments(args), fields, Path.cwd()
    count = cluster.count_gpus() if gpus is None else gpus
    return cluster.spread(rows, SpeechStep, arguments, count, batch_size)


def _load_clips(given: Clip | list[Clip] | None) -> tuple[Audio, ...]:
    clips = [] if given is None else given if isinstance(given, list) else [given]
    return tuple(map(_load_clip, clips))


def _load_clip(clip: Clip) -> Audio:
    if isinstance(clip, str | os.PathLike):
        clip = Path(clip).read_bytes()
    if isinstance(clip, bytes):
        return decode_clip(
            clip, min_seconds=limits.MIN_CLIP_SECONDS, max_seconds=limits.MAX_CLIP_SECONDS
        )
    return without_offset(as_clip(clip))
