"""Applying edits as a reader does: to a whole text, and to one that arrives in fragments."""

from itertools import takewhile

from vllm_voxtalker.text.edits import EDIT_CONTEXT


def edited(finder, text):
    result, done = "", 0
    for start, end, replacement in finder.find_edits(text):
        assert done <= start < end <= len(text)
        result, done = result + text[done:start] + replacement, end
    return result + text[done:]


def edited_live(finder, text, step):
    """The result, and the most characters that were held back."""
    result, held, done, most = "", "", 0, 0
    for at in range(0, len(text) + step, step):
        held += text[at : at + step]
        settled = finder.settled(held, done) if at < len(text) else len(held)
        edits = finder.find_edits(held, done)
        for start, end, replacement in takewhile(lambda e, last=settled: e.start < last, edits):
            assert done <= start < end <= settled
            result, done = result + held[done:start] + replacement, end
        result += held[done:settled]
        most = max(most, len(held) - settled)
        dropped = max(0, settled - EDIT_CONTEXT)
        held, done = held[dropped:], settled - dropped
    return result, most
