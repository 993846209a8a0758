"""Cutting text into pieces that the model says well: neither long nor tiny."""

from bisect import bisect_right
from collections.abc import Iterator

from vllm_voxtalker.text.boundaries import Break, find_gaps, find_pauses
from vllm_voxtalker.text.cleaning import has_speech
from vllm_voxtalker.text.weighing import WORD, Stretch, weigh_stretch

# The model invents syllables for a word or two, or for four Chinese characters.
_MIN_WORDS = 4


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
    cuts = {at: kind for at, kind in (find_gaps(text) | pauses).items() if spoken[at] >= size.least}
    return best(cuts)[-1]
