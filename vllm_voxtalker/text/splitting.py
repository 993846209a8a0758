"""Cutting text into pieces that the model says well: neither long nor tiny."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal

import regex

from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.cuts.boundaries import Break, find_gaps, find_pauses
from vllm_voxtalker.text.cuts.weighing import WORD, Stretch, weigh_stretch

# The model invents syllables for a word or two, or for four Chinese characters.
_MIN_WORDS = 4
_MAY_PAUSE = regex.compile(r"[[\p{P}\p{Thai}\p{Lao}]--['’\-]]", regex.V1)
_ENDS_IN_STOP = regex.compile(r"(?r)\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'*]*")
_FOUR_WORDS = re.compile(rf"(?:[A-Za-z0-9][!-z]*+ ){{{_MIN_WORDS - 1}}}[A-Za-z0-9]")
_MAY_BE_DECIMAL = regex.compile(r"(?r)\d\.")

# Where live text is cut as soon as it can be. With "none", it waits for its end.
Granularity = Literal["none", "sentence", "clause"]


class PieceSize:
    """The bounds on a piece, in the units of `weighing`."""

    def __init__(self, max_words: int) -> None:
        if max_words < 1:
            raise ValueError(f"max_words must be at least 1, not {max_words}.")
        self.most = max_words * WORD
        # At a third of the limit, any text that is too long has a cut with enough on both sides.
        self.least = min(_MIN_WORDS * WORD, self.most // 3)
        # How far ahead a cut is chosen from: enough to see that it leaves no tiny rest.
        self.horizon = self.most + 2 * self.least


def split_text(text: str, max_words: int) -> Iterator[str]:
    """Yield the pieces of a text from `clean_text`, reading only a little past each.

    No piece passes `max_words` word-equivalents, and none holds a newline. A piece has at least
    four words (or a third of `max_words`) if the text allows. Stretches with nothing to say are
    left out.
    """
    size = PieceSize(max_words)
    start = 0
    while start < len(text):
        stretch = weigh_stretch(text, start, size.horizon)
        piece, start = take_piece(text, start, choose_cut(stretch, size))
        if piece:
            yield piece


def is_tiny(text: str) -> bool:
    """Whether the model would babble if it had to say this alone."""
    if _FOUR_WORDS.match(text, 0, 10 * _MIN_WORDS):
        return False
    stretch = weigh_stretch(text, 0, _MIN_WORDS * WORD)
    if stretch.spoken[-1] < _MIN_WORDS * WORD and len(stretch.text) < len(text):
        stretch = weigh_stretch(text, 0, 10 * _MIN_WORDS * WORD)
    return stretch.spoken[-1] < _MIN_WORDS * WORD and len(stretch.text) == len(text)


def may_hold_pause(text: str, granularity: Granularity) -> bool:
    """A quick look, which spares most fragments the search for a cut."""
    marks = _MAY_PAUSE.findall(text)
    return any(granularity == "clause" or mark != "," for mark in marks)


def choose_live_cut(
    stretch: Stretch, size: PieceSize, granularity: Granularity, coming: str | None
) -> int | None:
    """The length of the first sentence or clause that can stand alone, or None to wait.

    `coming` is what is known to follow the text, and None if that has ended.
    """
    text, spoken = stretch.text, stretch.spoken
    weakest = Break.CLAUSE if granularity == "clause" else Break.SENTENCE
    pauses = find_pauses(text) if spoken[-1] >= size.least else {}
    cuts = [
        cut
        for cut, kind in pauses.items()
        if kind >= weakest and spoken[cut] >= size.least and stretch.size[cut] <= size.most
    ]
    if not cuts:
        is_full = stretch.size[-1] > size.horizon
        return choose_cut(stretch, size) if is_full or coming is None else None
    if stretch.size[-1] > size.horizon or spoken[-1] - spoken[cuts[0]] >= size.least:
        return cuts[0]
    # A tiny sentence that is already here may be the last, so it goes with this one, or with this
    # one's last clause if there is no room.
    if coming is None:
        return choose_cut(stretch, size)
    rest = text[cuts[-1] :] + coming
    if has_speech(rest) and _ENDS_IN_STOP.match(rest) and is_tiny(text[cuts[0] :] + coming):
        return None
    if stretch.size[-1] > size.most and ends_in_stop(rest) and has_speech(rest):
        return choose_cut(stretch, size)
    return cuts[-1]


def choose_hasty_cut(stretch: Stretch, weakest: Break) -> int | None:
    """The best cut in text that has no good one yet, however little it leaves before it."""
    cuts = find_pauses(stretch.text)
    if weakest < Break.CLAUSE:
        cuts = find_gaps(stretch.text) | cuts
    usable = [(kind, at) for at, kind in cuts.items() if kind >= weakest and stretch.spoken[at]]
    return max(usable)[1] if usable else None


def ends_in_stop(text: str) -> bool:
    return _ENDS_IN_STOP.match(text.rstrip()) is not None


def ends_sentence(text: str) -> bool:
    """Whether the text ends a sentence, unless what follows shows otherwise. "3." may be "3.5"."""
    if _MAY_BE_DECIMAL.match(text) or not ends_in_stop(text):
        return False
    text = text.rstrip()
    return find_pauses(f"{text} The end").get(len(text), Break.SPACE) >= Break.INNER_STOP


def take_piece(text: str, start: int, length: int) -> tuple[str, int]:
    """The piece at `start`, empty if it has nothing to say, and where the next one starts."""
    end = start + length
    piece = text[start:end].strip().replace("\n\n", " ")
    while end < len(text) and text[end].isspace():
        end += 1
    return piece if has_speech(piece) else "", end


def choose_cut(stretch: Stretch, size: PieceSize) -> int:
    """The length of the first piece of a stretch that reaches the horizon or the text's end."""
    text, spoken = stretch.text, stretch.spoken
    longest = bisect_right(stretch.size, size.most) - 1
    goes_on = stretch.size[-1] > size.horizon

    def leaves_no_tiny_piece(cut: int) -> bool:
        return spoken[cut] >= size.least and (goes_on or spoken[-1] - spoken[cut] >= size.least)

    blank = text.find("\n\n")
    while 0 <= blank <= longest:
        if leaves_no_tiny_piece(blank):
            return blank
        blank = text.find("\n\n", blank + 2)
    if longest == len(text):
        return longest

    pauses = find_pauses(text)

    def rank(cut: int, kind: Break) -> tuple[bool, bool, bool, Break, int]:
        # A cut must not strand the last few words of a paragraph, nor, unless it falls on a
        # pause, those of a sentence.
        barrier = Break.PARAGRAPH if kind >= Break.CLAUSE else Break.SENTENCE
        end = next((at for at in pauses if at > cut and pauses[at] >= barrier), len(text))
        enough_before = spoken[cut] >= size.least
        enough_after = spoken[end] - spoken[cut] >= size.least
        is_balanced = enough_before and enough_after
        return kind > Break.INSIDE_WORD, is_balanced, leaves_no_tiny_piece(cut), kind, cut

    def best(cuts: dict[int, Break]) -> tuple[bool, bool, bool, Break, int]:
        ranks = (rank(cut, kind) for cut, kind in cuts.items() if 0 < cut <= longest)
        return max(ranks, default=(False, False, False, Break.INSIDE_WORD, longest))

    _, is_balanced, *_, cut = best(pauses)
    if is_balanced:
        return cut
    # A word that is cut in two is still better than a tiny piece before an endless one.
    gaps = {at: kind for at, kind in (find_gaps(text) | pauses).items() if at <= longest}
    cuts = {at: kind for at, kind in gaps.items() if spoken[at] >= size.least}
    # But phonemes in braces are never cut.
    return best(cuts or {at: kind for at, kind in gaps.items() if "{" in text[at : at + 2]})[-1]
