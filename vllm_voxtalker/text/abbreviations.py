"""Telling an abbreviation's full stop from a sentence's, without being given the language."""

from functools import lru_cache

import regex

# One language's abbreviation is another's word ("red." in Dutch and English), so a language's
# list applies only after some sign of that language. No marker is a common English word.
_MARKERS = {
    "da": "og ikke det på til er af av och är att jeg jag",
    "de": "der das und ist nicht ein eine mit ich wir sie zu von auf im dem",
    "es": "el la los las que una por y del es",
    "fi": "ja ei että oli hän mutta ovat kun",
    "fr": "le la les et est une des je il du nous vous pas",
    "it": "il la che di è gli una della sono",
    "nl": "de het een en niet ik zijn dat",
    "pl": "się nie na jest że w z oraz",
    "pt": "não uma que os é da em ao",
    "tr": "ve bir bu için ile",
}
_MARKER_SETS = {language: frozenset(words.split()) for language, words in _MARKERS.items()}
_SCRIPTS = {"ru": regex.compile(r"\p{Cyrillic}"), "el": regex.compile(r"\p{Greek}")}
_DOTTED_ORDINALS = {"da", "de", "fi", "pl", "tr"}
_WORD = regex.compile(r"\p{L}+")
_LAST_WORD = regex.compile(r"(?r)[\p{L}\p{M}\p{N}.'’]*")
_INITIALS = regex.compile(r"\p{LC}|(?:\p{LC}{1,2}\.)+\p{LC}{1,3}|डॉ|श्री")
_CONTEXT = 200


def guess_languages(before: str) -> set[str]:
    """Every language that the end of `before` shows a sign of, and always English."""
    context = before[-_CONTEXT:]
    words = set(_WORD.findall(context.lower()))
    return (
        {"en"}
        | {language for language, markers in _MARKER_SETS.items() if words & markers}
        | {language for language, script in _SCRIPTS.items() if script.search(context)}
    )


def ends_in_abbreviation(before: str) -> bool:
    """Whether a full stop after `before` may belong to its last word.

    What follows the stop plays no part, so live text can be cut without waiting for it. In doubt
    the answer is yes: a missed sentence end only makes a piece longer.
    """
    word = _LAST_WORD.match(before[-_CONTEXT:])[0]
    if _INITIALS.fullmatch(word):
        return True
    languages = guess_languages(before)
    if word.isdigit():
        return len(word) <= 2 and bool(languages & _DOTTED_ORDINALS)
    return bool(word) and any(_is_listed(language, word) for language in languages)


@lru_cache(maxsize=4096)
def _is_listed(language: str, word: str) -> bool:
    # Imported late: a text of one piece needs no sentence ends.
    import sentencex

    return len(sentencex.segment(language, f"xxxx {word}. Xxxx xxxx")) == 1
