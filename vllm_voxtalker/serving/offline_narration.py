"""A `Plan`, carried out through `LLM.generate`, in batches."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk, OfflineEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.chunks import silence
from vllm_voxtalker.serving.clips.voice_library import BuiltinDesign, builtin_name, unknown_voice
from vllm_voxtalker.serving.hearing.checking import Verification
from vllm_voxtalker.serving.hearing.timing import Said
from vllm_voxtalker.serving.hearing.wording import TimedWord, Wording
from vllm_voxtalker.serving.plan import Cue, Plan
from vllm_voxtalker.serving.retakes import PieceTakes
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice
from vllm_voxtalker.text.reading import Reader
from vllm_voxtalker.voices.builtin import RECIPES
from vllm_voxtalker.voices.file import Voice, VoiceFileError, fold_name, names_a_voice
from vllm_voxtalker.voices.store import VoiceStore
from vllm_voxtalker.workers.listener.heard import Hearing

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser


class Made(NamedTuple):
    """A cue, and the speech of its piece if it has one."""

    cue: Cue
    chunk: Chunk | None = None
    takes: PieceTakes | None = None


def say_whole(
    engine: OfflineEngine,
    plan: Plan,
    reader: Reader,
    args: SpeechArgs,
    designer: OfflineEngine,
    checker: "Recogniser | None" = None,
) -> list[Made]:
    """`designer` has no LoRA, and makes built-in voices."""
    while reader.step():
        pass
    plan.describe(reader)
    while (name := plan.missing_speaker(reader)) is not None:
        voice = _find(designer, name)
        if voice.adapter not in (None, engine.adapter_name):
            raise InvalidRequestError(
                f"The voice {name!r} speaks with the LoRA {voice.adapter!r}: pass that one as "
                "lora_request.",
                "lora_request",
            )
        plan.add_speaker(name, voice)
    cues = list(iter(lambda: plan.next_cue(reader), None))
    made: list[Made] = []
    for batch in _batches([cue for cue in cues if cue.piece], plan, engine.slots):
        wordings = (Wording(c.piece, reader) if checker and c.piece else None for c in batch)
        pieces = list(map(partial(PieceTakes, plan.seed), map(plan.begin, batch), wordings))
        _say(engine, pieces, args, checker)
        for cue, takes in zip(batch, pieces, strict=True):
            made.append(Made(cue, chunk := takes.chunks[0], takes))
            plan.speakers[cue.voice_name] = plan.speakers[cue.voice_name].anchored([chunk.audio])
    said = iter(made)
    return [next(said) if cue.piece else Made(cue) for cue in cues]


def audio_from(made: list[Made], rate: int) -> Audio:
    parts: list[Chunk] = []
    for cue, chunk, _ in made:
        parts += silence(cue.pause, rate, None) if cue.pause else ()
        parts += [chunk] if chunk else ()
    return Audio(np.concatenate([part.audio.samples for part in parts]), rate)


def verification_of(made: list[Made], reader: Reader) -> Verification:
    verification = Verification()
    for said, takes in _placed(made, reader):
        verification.add(takes, said.start, said.end)
    return verification


def words_of(made: list[Made], reader: Reader, recogniser: "Recogniser | None") -> list[TimedWord]:
    pieces = list(_placed(made, reader))
    hearings: list[Hearing | None] = [takes.hearing for _, takes in pieces]
    if recogniser is not None and not any(hearings):
        hearings = [*recogniser.hear([(said.audio, said.wording.spoken) for said, _ in pieces])]
    timed = (said.timestamps(hearing) for (said, _), hearing in zip(pieces, hearings, strict=True))
    return [word for timestamps in timed for word in timestamps.words]


def _placed(made: list[Made], reader: Reader) -> Iterator[tuple[Said, PieceTakes]]:
    start, after = 0.0, 0
    for cue, chunk, takes in made:
        start += cue.pause
        if cue.piece and chunk and takes:
            wording = takes.wording or Wording(cue.piece, reader)
            said = Said(wording, chunk.audio, chunk.finish_reason == "length", start, after=after)
            start, after = said.end, wording.span[1]
            yield said, takes


def _batches(cues: list[Cue], plan: Plan, most: int) -> Iterator[list[Cue]]:
    """A voice that still needs its anchor has one piece in a batch."""
    batch: list[Cue] = []
    for cue in cues:
        is_settled = plan.speakers[cue.voice_name].is_settled
        if len(batch) == most or (
            not is_settled and cue.voice_name in (c.voice_name for c in batch)
        ):
            yield batch
            batch = []
        batch.append(cue)
    if batch:
        yield batch


def _say(
    engine: OfflineEngine, due: list[PieceTakes], args: SpeechArgs, checker: "Recogniser | None"
) -> None:
    while due:
        prompts, seeds = [each.take.prompt for each in due], [each.take.seed for each in due]
        for each, chunk in zip(due, engine.speak(prompts, args, seeds), strict=True):
            each.chunks.append(chunk)
        heard = {
            each: (each.chunks[0].audio, each.wording.spoken)
            for each in due
            if each.wording and each.needs_hearing()
        }
        found = checker.hear(list(heard.values())) if checker else []
        hearings = dict(zip(heard, found, strict=True))
        due = [each for each in due if each.offer(hearings.get(each))]


def _find(engine: OfflineEngine, name: str) -> LoadedVoice:
    """As a server with no tenants finds it. A built-in voice that none has stored is designed."""
    if not names_a_voice(name):
        return LoadedVoice()
    store = VoiceStore(engine.settings.voices_folder.expanduser(), engine.settings.max_voices)
    if upload := store.load(name):
        return LoadedVoice.of(upload, engine.clip_rate)
    if (folded := fold_name(name)) not in RECIPES:
        raise unknown_voice(name, store.list().voices)
    return LoadedVoice.of(_builtin(engine, store, folded), engine.clip_rate, is_builtin=True)


def _builtin(engine: OfflineEngine, store: VoiceStore, name: str) -> Voice:
    with suppress(OSError, VoiceFileError):  # its recipe can always make it again
        if stored := store.load(builtin_name(name, engine), is_builtin=True):
            return stored
    design = BuiltinDesign(name, engine)
    for seed in design.seeds:
        if voice := design.voice_of(*engine.speak([design.prompt], design.args, [seed])):
            return voice
    raise design.failure()
