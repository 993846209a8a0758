"""Saying words and phrases as the user spells them out."""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterator, Mapping
from copy import copy

import regex

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import clean_text, has_speech
from vllm_voxtalker.text.edits import INTACT, MAX_PHONEMES_LENGTH, UNFINISHED, Edit

MAX_REQUEST_ENTRIES = 1000
MAX_FILE_ENTRIES = 100_000
MAX_PHRASE_LENGTH = 64
MAX_SPELLING_LENGTH = MAX_PHONEMES_LENGTH

# Where words have no spaces between them, a phrase may start and end at any character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_KATAKANA = r"[\p{Katakana}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{_UNSPACED}--{_KATAKANA}--\p{{Hangul}}]"
_INSIDE_WORD = "|".join(
    [
        rf"(?<={_LETTER}){_LETTER}",
        rf"(?<={_KATAKANA}){_KATAKANA}",
        r"\p{M}",
        r"(?<=\d)[.,]\d|(?<=\d[.,])\d",
        rf"(?<=n)['’]t(?!{_LETTER})|(?<={_LETTER}['’])(?:[stdm]|re|ve|ll)(?!{_LETTER})",
    ]
)
_NO_END = regex.compile(_INSIDE_WORD, regex.V1)
# A Korean word takes its particles with no space, so only its start is known.
_START = rf"(?!{_INSIDE_WORD}|(?<=\p{{Hangul}})\p{{Hangul}})\S"
_STARTS = regex.compile(rf"(?P<intact>{INTACT})|{_START}", regex.V1)
_LIVE_STARTS = regex.compile(
    rf"(?P<intact>{INTACT})|(?P<open>{UNFINISHED}|(?<=['’])\p{{L}}{{1,2}}\Z)|{_START}", regex.V1
)
# Too little follows a phrase to tell whether its last word has ended.
_UNDECIDED = regex.compile(rf"[^\s{_UNSPACED}]{{0,3}}\Z", regex.V1)
_FUSES = regex.compile(rf"[{_LETTER}{{}}]{{2}}", regex.V1)
_BRACKET = regex.compile(r"[][{}]")
_PHONEMES = regex.compile(r"\{ ?[^{} ][^{}]*\}")


class Lexicon:
    """Words and phrases, each with a spelling or `{phonemes}` to say in its place.

    A phrase matches whole words, and the longest wins. One in lower case matches in any case; one
    with a capital matches as written, or all in capitals. Spellings are not looked up again.

    Raises:
        InvalidRequestError: An entry is malformed, or there are more than `max_entries`.
    """

    def __init__(self, entries: Mapping[str, str], max_entries: int = MAX_REQUEST_ENTRIES) -> None:
        if not isinstance(entries, Mapping):
            raise _refusal("must map each word or phrase to its spelling")
        if len(entries) > max_entries:
            raise _refusal(f"has {len(entries)} entries, and the limit is {max_entries}")
        cleaned: dict[str, str] = {}
        for entry in entries.items():
            phrase, spelling = _clean_entry(*entry)
            if cleaned.setdefault(phrase, spelling) != spelling:
                raise _refusal(f"has two spellings for {phrase!r}")
        self.entries = ChainMap(cleaned)
        self._tables = [_Table(cleaned)]

    def __bool__(self) -> bool:
        return bool(self.entries)

    def over(self, other: "Lexicon | None") -> "Lexicon":
        """Both lexicons as one. Of two phrases that match the same text, this one's wins."""
        if not other:
            return self
        both = copy(self)
        both.entries = ChainMap(*self.entries.maps, *other.entries.maps)
        both._tables = self._tables + other._tables
        return both

    def find_edits(self, text: str, start: int = 0) -> Iterator[Edit]:
        """The edits in clean `text` from `start` on, in order."""
        for found in _STARTS.finditer(text, start):
            at = found.start()
            if at >= start and not found["intact"] and (edit := self._edit_at(text, at)):
                yield edit
                start = edit.end

    def settled(self, text: str, start: int = 0) -> int:
        """The offset before which more text can't change the edits. None of them spans it."""
        for found in _LIVE_STARTS.finditer(text, start):
            at = found.start()
            if at < start or found["intact"]:
                continue
            if found["open"] or self._may_change(text, at):
                return at
            if edit := self._edit_at(text, at):
                start = edit.end
        return len(text)

    def _may_change(self, text: str, at: int) -> bool:
        if len(text) - at > MAX_PHRASE_LENGTH + 3:
            return False
        tail = _fold(text[at:])
        shortest = max(1, _UNDECIDED.search(text, at).start() - at)
        return any(table.awaits(tail, shortest) for table in self._tables)

    def _edit_at(self, text: str, at: int) -> Edit | None:
        matches = [match for table in self._tables if (match := table.match(text, at))]
        if not matches:
            return None
        end, spelling = max(matches, key=lambda match: match[0])
        # "&" in "R&D" needs spaces around its "and".
        if _FUSES.match(text[max(at - 1, 0) : at] + spelling[0]) and not text[at].isalnum():
            spelling = f" {spelling}"
        if _FUSES.match(spelling[-1] + text[end : end + 1]) and not text[end - 1].isalnum():
            spelling = f"{spelling} "
        return Edit(at, end, spelling)


class _Table:
    """A look-up costs one probe for each length of phrase, however many phrases there are."""

    def __init__(self, entries: dict[str, str]) -> None:
        self._spellings = {phrase.upper(): entries[phrase] for phrase in entries if _cased(phrase)}
        self._spellings |= entries
        self._any_case = {
            _fold(phrase): entries[phrase] for phrase in entries if not _cased(phrase)
        }
        self._folded = {_fold(phrase) for phrase in self._spellings}
        self._sorted = sorted(self._folded)
        lengths: dict[str, set[int]] = {}
        for phrase in self._folded:
            lengths.setdefault(phrase[0], set()).add(len(phrase))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}

    def match(self, text: str, at: int) -> tuple[int, str] | None:
        """The end and the spelling of the longest phrase at `at`."""
        if not (lengths := self._lengths.get(_fold(text[at]))):
            return None
        written = _plain(text[at : at + lengths[0]])
        folded = _fold(written)
        for length in lengths:
            if length > len(folded) or folded[:length] not in self._folded:
                continue
            spelling = self._spellings.get(written[:length]) or self._any_case.get(folded[:length])
            if spelling and not _NO_END.match(text, at + length):
                return at + length, spelling
        return None

    def awaits(self, tail: str, shortest: int) -> bool:
        """Whether a phrase starts with `tail`, or is at least `shortest` characters of it."""
        index = bisect_left(self._sorted, tail)
        if index < len(self._sorted) and self._sorted[index].startswith(tail):
            return True
        return any(tail[:length] in self._folded for length in range(shortest, len(tail)))


def _plain(text: str) -> str:
    return text.replace("’", "'").replace("\n", " ")


def _fold(text: str) -> str:
    """Lower case that keeps every offset."""
    return _plain(text).replace("İ", "i").lower().replace("ς", "σ")


def _cased(phrase: str) -> bool:
    return phrase != phrase.lower()


def _clean_entry(phrase: object, spelling: object) -> tuple[str, str]:
    name = f"{phrase!r:.80}"
    if not isinstance(phrase, str) or not isinstance(spelling, str):
        raise _refusal(f"entry {name} must map text to text")
    if len(phrase) > MAX_PHRASE_LENGTH:
        raise _refusal(f"phrase {name} is longer than {MAX_PHRASE_LENGTH} characters")
    if len(spelling) > MAX_SPELLING_LENGTH:
        raise _refusal(f"spelling for {name} is longer than {MAX_SPELLING_LENGTH} characters")
    phrase, spelling = (" ".join(clean_text(each).split()) for each in (phrase, spelling))
    if not phrase:
        raise _refusal("has an empty phrase")
    if _BRACKET.search(phrase):
        raise _refusal(f"phrase {name} can't hold braces or square brackets")
    if not has_speech(spelling):
        raise _refusal(f"spelling for {name} has nothing to say: no letters or digits")
    if {"{", "}"} & set(_PHONEMES.sub("", spelling)):
        raise _refusal(f"spelling for {name} has braces that are empty or don't pair")
    return _plain(phrase), spelling


def _refusal(fault: str) -> InvalidRequestError:
    return InvalidRequestError(f"lexicon {fault}.", "lexicon")
