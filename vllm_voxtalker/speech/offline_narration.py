"""`Narration`'s rules for an engine that is called in batches, with no stream to feed."""

from collections.abc import Iterator
from itertools import islice

from vllm_voxtalker.engine.front.service import Chunk, OfflineEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.speech.casting import TAKES, Casting, seed_of
from vllm_voxtalker.text.splitting import split_text


def say_pieces(
    engine: OfflineEngine, text: str, casting: Casting, args: SpeechArgs, seed: int
) -> Iterator[Chunk]:
    """Each piece's speech, in order. The opening goes alone if the rest need it as their clip."""
    pieces = enumerate(split_text(text, engine.settings.piece_words))
    while batch := list(islice(pieces, engine.slots if casting.clips else 1)):
        prompts = {index: casting.prompt(piece) for index, piece in batch}
        said: dict[int, Chunk] = {}
        wanted = list(prompts)
        for take in range(TAKES):
            seeds = [seed_of(seed, index, take) for index in wanted]
            chunks = engine.speak([prompts[index] for index in wanted], args, seeds)
            said.update(zip(wanted, chunks, strict=True))
            wanted = [i for i in wanted if engine.ran_away(prompts[i], said[i].patches)]
            if not wanted:
                break
        yield from said.values()
        if not casting.clips:
            casting = casting.anchored([chunk.audio for chunk in said.values()], engine.clip_rate)
