"""Replacements in a text, and the parts of it that they must leave alone."""

from typing import NamedTuple

import regex

# How far a finder of edits looks back. A live reader keeps this much before its `start`.
EDIT_CONTEXT = 200
# The most characters between a pair of braces.
MAX_PHONEMES_LENGTH = 200

_BRACES = rf"\{{[^{{}}\n]{{0,{MAX_PHONEMES_LENGTH}}}+"
_TAG = r"\[[A-Za-z][A-Za-z0-9_:.-]{0,31}+"
# The makers' `{phonemes}` and `[tags]`, and those that a text ends in the middle of.
INTACT = rf"{_BRACES}\}}|{_TAG}\]"
UNFINISHED = rf"(?:{_BRACES}|{_TAG}|\[)\Z"
# Braces hold one word from the moment they open, so that more text never changes a cut.
BRACES = regex.compile(rf"{_BRACES}(?:\}}|\Z)")


class Edit(NamedTuple):
    """`text[start:end]` is said as `replacement`."""

    start: int
    end: int
    replacement: str
