"""A stored clip's transcript: filled in, checked, or cut to fit."""

import unicodedata
from bisect import bisect_left
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vllm_voxtalker.audio.waveform import Audio
from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.words import split_words
from vllm_voxtalker.voices.file import ClipWarning
from vllm_voxtalker.workers.listener.listener import Listener

_NOT_LETTERS = regex.compile(r"[^\p{L}\p{N}]+")
_ENDS_IN_PAUSE = regex.compile(r"(?r)\p{Terminal_Punctuation}\p{P}*")
# Whisper notes other sounds in brackets.
_SOUND = regex.compile(r"\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*")
# Whisper may miss a word with which a clip starts at once.
_LEAD_SECONDS = 0.5
_MOST_WRONG = 0.2
_MOST_LEFT_OVER = 4  # letters
_NEAR_WORDS = 5
_PAUSE_WORTH = 3  # letters


class SettledTranscript(NamedTuple):
    text: str | None
    warnings: tuple[ClipWarning, ...] = ()
    is_guess: bool = False


async def settle_transcript(
    given: str | None, audio: Audio, is_excerpt: bool, listener: Listener | None
) -> SettledTranscript:
    """The text to store. If `is_excerpt`, `given` covers more than `audio` does."""
    if given is not None and not has_speech(given):
        given = None
    if listener is None:
        if given is None or not is_excerpt:
            return SettledTranscript(given)
        message = (
            "The transcript was left out, since no listener could tell which of its words "
            "were kept. Send a shorter clip with its own transcript."
        )
        return SettledTranscript(None, (ClipWarning("transcript_dropped", message),))

    heard = await _words_in(audio, listener)
    if not has_speech(heard):
        warning = ClipWarning("no_speech", "The listener heard no words in this clip.")
        return SettledTranscript(None if is_excerpt else given, (warning,))
    if given is None:
        return SettledTranscript(heard, is_guess=True)
    words = split_words(given)
    if is_excerpt:
        words = excerpt_of(words, heard)
    text = "".join(words).strip() if is_excerpt else given
    # A number or a name can be written in many ways, so the given words get a hearing too.
    if is_alike(text, heard):
        return SettledTranscript(text)
    hearing = await listener.hear(audio, words)
    if not hearing.doubts or not (hearing.is_checked or is_excerpt):
        return SettledTranscript(text)
    stored = " That was stored in its place." if is_excerpt else ""
    message = f"The transcript doesn't match the clip, in which the listener heard “{heard}”"
    warning = ClipWarning("transcript_mismatch", message + stored)
    return SettledTranscript(heard if is_excerpt else given, (warning,), is_guess=is_excerpt)


async def _words_in(audio: Audio, listener: Listener) -> str:
    samples = np.pad(audio.samples, (round(_LEAD_SECONDS * audio.sample_rate), 0))
    transcript = await listener.transcribe(Audio(samples, audio.sample_rate))
    return " ".join(_SOUND.sub(" ", transcript).split())


def is_alike(text: str, heard: str) -> bool:
    """Misheard letters are forgiven, but not words that only one of the two has."""
    ours, theirs = _letters(text), _letters(heard)
    edits = Levenshtein.editops(ours, theirs)
    if len(edits) > _MOST_WRONG * max(len(ours), len(theirs)):
        return False
    return abs(len(ours) - len(theirs)) <= _MOST_LEFT_OVER


def excerpt_of(words: list[str], heard: str) -> list[str]:
    """The run of `words` that is most like `heard`. In doubt, it ends where a clause does."""
    wanted = _letters(heard)
    letters = "".join(map(_letters, words))
    places = [0, *accumulate(len(_letters(word)) for word in words)]
    found = fuzz.partial_ratio_alignment(wanted, letters)
    assert found is not None

    def near(place: int) -> range:
        index = bisect_left(places, place)
        return range(max(0, index - _NEAR_WORDS), min(len(words), index + _NEAR_WORDS) + 1)

    def cost(run: tuple[int, int]) -> int:
        pauses = sum(
            at in (0, len(words)) or bool(_ENDS_IN_PAUSE.match(words[at - 1])) for at in run
        )
        text = letters[places[run[0]] : places[run[1]]]
        return Levenshtein.distance(text, wanted) - _PAUSE_WORTH * pauses

    runs = product(near(found.dest_start), near(found.dest_end))
    first, last = min((run for run in runs if run[0] < run[1]), key=cost)
    return words[first:last]


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", unicodedata.normalize("NFKD", text.casefold()))
