"""A `Plan`, carried out through `LLM.generate`, in batches."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.engine.front.service import Chunk, OfflineEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.chunks import silence
from vllm_voxtalker.serving.clips.builtin_design import BuiltinDesign, builtin_name
from vllm_voxtalker.serving.clips.voice_library import unknown_voice
from vllm_voxtalker.serving.hearing.checking import PieceCheck, Verification
from vllm_voxtalker.serving.hearing.timing import Said
from vllm_voxtalker.serving.hearing.wording import TimedWord, Wording
from vllm_voxtalker.serving.plan import Cue, Plan, Take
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
    check: PieceCheck | None = None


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
        if checker is None:
            chunks = _say(engine, plan, batch, args)
            made += map(Made, batch, chunks)
        else:
            checks = [PieceCheck(plan, Wording(cue.piece, reader)) for cue in batch if cue.piece]
            chunks = _say_checked(engine, list(map(plan.begin, batch)), checks, args, checker)
            made += map(Made, batch, chunks, checks)
        for cue, chunk in zip(batch, chunks, strict=True):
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
    for said, check in _placed(made, reader):
        assert check is not None
        verification.add(check, said.start, said.end)
    return verification


def words_of(made: list[Made], reader: Reader, recogniser: "Recogniser | None") -> list[TimedWord]:
    pieces = list(_placed(made, reader))
    hearings: list[Hearing | None] = [each.best.hearing if each else None for _, each in pieces]
    if recogniser is not None and not any(hearings):
        hearings = [*recogniser.hear([(said.audio, said.wording.spoken) for said, _ in pieces])]
    timed = (said.timestamps(hearing) for (said, _), hearing in zip(pieces, hearings, strict=True))
    return [word for timestamps in timed for word in timestamps.words]


def _placed(made: list[Made], reader: Reader) -> Iterator[tuple[Said, PieceCheck | None]]:
    start, after = 0.0, 0
    for cue, chunk, check in made:
        start += cue.pause
        if cue.piece and chunk:
            wording = check.wording if check else Wording(cue.piece, reader)
            said = Said(wording, chunk.audio, chunk.finish_reason == "length", start, after=after)
            start, after = said.end, wording.span[1]
            yield said, check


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


def _say(engine: OfflineEngine, plan: Plan, cues: list[Cue], args: SpeechArgs) -> list[Chunk]:
    said: dict[int, Chunk] = {}  # a retake replaces its piece, and keeps its place
    takes = list(map(plan.begin, cues))
    while takes:
        chunks = engine.speak([take.prompt for take in takes], args, [take.seed for take in takes])
        made = list(zip(takes, chunks, strict=True))
        said.update((take.piece, chunk) for take, chunk in made)
        takes = [again for t, c in made if (again := plan.retake(t, c.patches, c.text_tokens))]
    return list(said.values())


def _say_checked(
    engine: OfflineEngine,
    firsts: list[Take],
    checks: list[PieceCheck],
    args: SpeechArgs,
    checker: "Recogniser",
) -> list[Chunk]:
    due = dict(zip(checks, firsts, strict=True))
    while due:
        takes = due.values()
        spoken = engine.speak([take.prompt for take in takes], args, [take.seed for take in takes])
        chunks = dict(zip(due, spoken, strict=True))
        heard = [each for each in due if each.is_worth_hearing(due[each], chunks[each])]
        found = checker.hear([(chunks[each].audio, each.wording.spoken) for each in heard])
        hearings = dict(zip(heard, found, strict=True))
        due = {
            each: again
            for each, take in due.items()
            if (again := each.offer(take, chunks[each], hearings.get(each)))
        }
    return [check.best.chunk for check in checks]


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
