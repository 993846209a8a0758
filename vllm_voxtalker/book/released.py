"""Takes over the speech in a parts folder from release 0.1.0.

That release cut a text file into passages of up to 100 words, and named each part after its text.
They are found again by trying each place where such a passage could have ended. One is kept if it
says the very words that the text is read as today.
"""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import islice

import regex

from vllm_voxtalker.book.parts import digest
from vllm_voxtalker.client.manuscript import Gap, Passage, Text
from vllm_voxtalker.text.cleaning import clean_text

_MOST_CHARACTERS, _MOST_WORDS = 1500, 110
_ENDS = regex.compile(r"\S(?=\s|\Z)|[\p{P}\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Mymr}]")
_MOST_LEADING_MARKS = 8
_LETTER, _NOT_LETTERS = re.compile(r"[^\W_]"), re.compile(r"[\W_]+")
_OPENING_BRACKET, _CLOSING_BRACKET = re.compile("[(（]"), re.compile("[)）]")


def with_released(
    text: Text, manner: str, keys: Container[str], is_as_written: Callable[[Passage], bool]
) -> Text:
    """`text`, with released passages in the place of those that they cover."""
    finder, passages, index = _Finder(text, manner, keys), list[Passage](), 0
    while index < len(text.passages):
        opening = text.passages[index]
        follows_one = not passages or passages[-1].released_key or opening.gap != Gap()
        count, found = finder.cover(index) if follows_one else (1, [])
        covered = text.passages[index : index + count]
        is_plain = not any(each.chapter or each.gap.seconds for each in covered[1:])
        if found and is_plain and all(map(is_as_written, covered)):
            passages += [replace(found[0], gap=opening.gap, chapter=opening.chapter), *found[1:]]
        else:
            passages += covered
        index += count
    return replace(text, passages=tuple(passages))


class _Finder:
    """Goes through a text once. A place in it is known by how many letters come before."""

    def __init__(self, text: Text, manner: str, keys: Container[str]) -> None:
        self._text = text
        self._manner = manner
        self._keys = keys
        self._clean = clean_text(text.content).replace("\n\n", " ")
        self._in_content = self._in_clean = 0

    def cover(self, first: int) -> tuple[int, list[Passage]]:
        """Released passages that start and end with today's, and how many of those they cover."""
        passages, found = self._text.passages, []
        at, count, theirs, ours = self._move_to(passages[first].span[0]), 0, "", ""
        while passage := self._passage_at(at):
            found.append(passage)
            at, theirs = passage.span[1], theirs + _letters(passage.text)
            while len(ours) < len(theirs) and first + count < len(passages):
                ours += _letters(passages[first + count].text)
                count += 1
            if ours == theirs:
                return count, found
            if not ours.startswith(theirs):
                break
        return 1, []

    def _move_to(self, in_content: int) -> int:
        skipped = _letters(clean_text(self._text.content[self._in_content : in_content]))
        self._in_content = in_content
        for letter in islice(_LETTER.finditer(self._clean, self._in_clean), len(skipped)):
            self._in_clean = letter.end()
        return self._in_clean

    def _passage_at(self, at: int) -> Passage | None:
        for start in self._starts(at):
            stretch = self._clean[start : start + _MOST_CHARACTERS]
            for end in _ENDS.finditer(" ".join(stretch.split(" ")[:_MOST_WORDS])):
                words = stretch[: end.end()]
                if (key := digest(self._manner, self._input(words))) in self._keys:
                    span = start, start + len(words)
                    return Passage(words, words, Gap(1), span=span, released_key=key)
        return None

    def _starts(self, at: int) -> Iterator[int]:
        """The next letter, and the quotes and marks before it."""
        if letter := _LETTER.search(self._clean, at):
            places = range(letter.start(), max(at, letter.start() - _MOST_LEADING_MARKS) - 1, -1)
            yield from (place for place in places if self._clean[place] != " ")

    def _input(self, words: str) -> str:
        """As that release sent it."""
        if self._text.description:
            return f"({self._text.description}){words}"
        if not _OPENING_BRACKET.match(words):
            return words
        return " ".join(_CLOSING_BRACKET.sub(" ", _OPENING_BRACKET.sub("", words)).split())


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", text)
