"""Signs of a book's outline, in any format: where its chapters start, and its table of contents."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from vllm_voxtalker.text.splitting import ends_in_stop

_CONTENTS = re.compile(
    r"(?:(?:brief|detailed|table of) )?contents|toc|inhalt(?:sverzeichnis)?|table des matières"
    r"|sommaire|[ií]ndice|contenidos?|sommario|sumário|inhoud(?:sopgave)?|spis treści"
    r"|содержание|оглавление|目 ?[录錄次]|목차|(?:list of )?illustrations|landmarks|guide",
    re.IGNORECASE,
)
_MOST_CHOICES = 4

_UNITS = "one|two|three|four|five|six|seven|eight|nine|first|second|third|fifth|eighth|ninth"
_NUMBER = (
    rf"\d{{1,4}}|[ivxlc]{{1,9}}|(?:the )?(?:(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ieth)"
    rf"(?:[- ](?:{_UNITS})(?:th)?)?|(?:(?:thir|four|fif|six|seven|eigh|nine)teen|{_UNITS}|ten"
    r"|eleven)(?:th)?|twel(?:ve|fth)|last|premier|primero?)"
)
_KINDS = (
    r"chapter|book|part|volume|canto|stave|act|letter|adventure|kapitel|teil|buch|chapitre|livre"
    r"|cap[ií]tulo|capitolo|parte|hoofdstuk|rozdział|глава|часть"
)
# A title may follow, but no sentence: "Chapter 3 shows how".
_CHAPTER = re.compile(
    rf"(?=[^a-zа-я])(?P<label>(?i:(?P<kind>{_KINDS}) (?:{_NUMBER})))"
    r"(?:\.?|(?:[.:] |[.:](?=[A-Z])| ?[—–-]+ ?| (?=[A-Z]{2}|[A-Z].*[^.!?,]$|[A-Z].* [A-Z]\w*[!?]$))"
    r"\S.{0,80})"
    r"|(?P<eastern>(?:第|제 ?)[\d〇零一二三四五六七八九十百千两]{1,8}(?P<unit>[章回卷部話장]))"
    r"(?:[\s：:、].{0,40}|[^。，！？]{0,20})"
)
_NAMED = re.compile(
    r"(?=[A-Z])(?i:prologue|epilogue|preface|foreword|afterword|introduction|conclusion)\.?"
    r"|序章|序言|楔子|尾声|后记"
)
_NUMERAL = re.compile(r"(?=[IVXL])X{0,3}(?:IX|IV|V?I{0,3})\.?")


def chapter_level(levels: Iterable[int], default: int) -> int:
    """Chapters start at the highest level of heading that is used twice, and at any above it."""
    return min((level for level, count in Counter(levels).items() if count > 1), default=default)


def chapter_lines(lines: Sequence[str]) -> list[int]:
    """Which lines of a text with no headings are like `CHAPTER IV.`, outside its contents."""
    found: list[tuple[int, int, re.Match[str]]] = []  # with its place among those with text
    named, numerals, count, previous = [], [], 0, ""
    for index, line in enumerate(map(str.strip, lines)):
        is_alone = not previous and not (index + 1 < len(lines) and lines[index + 1].strip())
        if chapter := _CHAPTER.fullmatch(line):
            is_after_one = bool(found) and found[-1][1] == count - 1
            is_titled = line.startswith(f"{chapter['label']}: ") and line[-1] not in ".,;"
            is_bare = line.isupper() or is_titled or line.rstrip(".") == chapter["label"]
            is_opening = not previous or (is_bare and ends_in_stop(previous))
            if chapter["eastern"] or is_opening or is_after_one:
                found.append((index, count, chapter))
        elif is_alone and _NAMED.fullmatch(line):
            named.append((index, count))
        elif is_alone and _NUMERAL.fullmatch(line):
            numerals.append(index)
        count, previous = count + bool(line), line
    # A table of contents is a run of one kind, with no text between.
    listed = set[int]()
    last_of = {_label(chapter): index for index, _, chapter in found}
    for (index, place, chapter), (next_index, next_place, following) in pairwise(found):
        if next_place == place + 1 and _kind(chapter) == _kind(following):
            listed |= {index, next_index} if last_of[_label(following)] > next_index else {index}
    chapters = [index for index, _, _ in found if index not in listed]
    chapters = chapters if len(chapters) > 1 else numerals
    beside = {place + step for index, place, _ in found if index in listed for step in (-1, 1)}
    others = [index for index, place in named if place not in beside]
    return sorted(chapters + others) if len(chapters) > 1 else []


def names_contents(text: str) -> bool:
    return _CONTENTS.fullmatch(text.strip(" *_.:")) is not None


def is_contents(links: Sequence[tuple[str, str]], is_after_prose: bool) -> bool:
    """Whether links with no such heading are a table of contents, and not a gamebook's choices.

    Each link comes as its words, and the title or the text that it leads to.
    """
    pairs = [(squeezed(words), squeezed(title)) for words, title in links]
    alike = sum(a.startswith(b) or b.startswith(a) or b.endswith(a) for a, b in pairs if a and b)
    return len(links) > (_MOST_CHOICES if is_after_prose else 1) and 2 * alike > len(links)


def squeezed(text: str) -> str:
    return "".join(filter(str.isalnum, text[:200].casefold()))


def _label(chapter: re.Match[str]) -> str:
    return squeezed(chapter["label"] or chapter["eastern"])


def _kind(chapter: re.Match[str]) -> str:
    return (chapter["kind"] or chapter["unit"]).casefold()
