"""What is left out of a text. Each of its letters and digits is either said or in an omission."""

from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    ALTERNATIVE = "alternative text"  # for a reader that can't show a film, or of ruby
    CODE = "code"
    COMMENT = "comment"
    DESCRIPTION = "description"  # of the voice, in the brackets that open a text
    DIRECTION = "direction"  # obeyed, so nothing is lost
    IMAGE = "image"
    LINK = "link"  # its address; its words are said
    MARKUP = "markup"  # a tag's name and attributes, or a task's box
    NOTE = "note"
    PAGE_NUMBER = "page number"
    REASONING = "reasoning"
    TOOL_CALL = "tool call"
    UNSUPPORTED = "unsupported direction"
    # In books alone.
    CONTENTS = "table of contents"
    COPYRIGHT = "copyright page"
    FRONT_MATTER = "front matter"
    HIDDEN = "hidden text"
    INDEX = "index"
    LINE_NUMBER = "line number"
    NOT_CHOSEN = "chapter not chosen"
    NOT_IN_ORDER = "outside the reading order"
    REPEATED = "repeated caption"


class Omission(NamedTuple):
    """`span` counts code points in the caller's own text."""

    span: tuple[int, int]
    reason: Reason
