"""Other people's text, made safe to show in a terminal or a log."""

import regex

# Controls, line breaks, lone surrogates, and the marks that reorder the rest of a line.
_ACTIVE = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""One line, in which an escape character reads `\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)
