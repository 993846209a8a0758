"""What a word is, for word times, subtitles, checks of speech and error rates."""

import regex

# Chinese and Japanese go by character.
ALONE = r"\p{Han}\p{Hiragana}\p{Katakana}"
# With the punctuation that touches it. Phonemes in braces are one word.
WRITTEN_WORD = regex.compile(
    rf"[\p{{Ps}}\p{{Pi}}--{{]*[{ALONE}][\p{{M}}ー\p{{P}}--\p{{Ps}}\p{{Pi}}]*"
    rf"|(?:\{{[^{{}}]*\}}|[^\s{ALONE}])+",
    regex.V1,
)
# What makes it more than punctuation. U+FFFD is part of a character that a recogniser cut in two.
SPOKEN = regex.compile(r"[\p{L}\p{M}\p{N}\p{Sc}%&\ufffd]")


def split_words(text: str) -> list[str]:
    """Each keeps the space before it, and any lone punctuation after it."""
    words: list[str] = []
    start = 0
    for word in WRITTEN_WORD.finditer(text):
        if SPOKEN.search(word[0]):
            words.append(text[start : word.end()])
        elif words:
            words[-1] += text[start : word.end()]
        start = word.end()
    return words
