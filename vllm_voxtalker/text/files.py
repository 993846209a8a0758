"""Reads the text files that people have, whichever editor or system wrote them."""

import codecs
import re
import sys
from contextlib import suppress
from pathlib import Path

from vllm_voxtalker.errors import InvalidRequestError

STANDARD_INPUT = Path("-")

# The mark of little-endian UTF-32 starts with that of UTF-16, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Controls that no prose holds. A wrong guess at the encoding often makes them.
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_SPACE = re.compile(r"[ \r\n]")
_LINE_END = re.compile(r"\r\n?")


def read_text(file: Path, encoding: str | None = None) -> str:
    """The text, with "\\n" for line ends. A byte-order mark wins over `encoding`."""
    data = sys.stdin.buffer.read() if file == STANDARD_INPUT else file.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding)
    text = _decode(data, encoding) if encoding else _guess(data)
    if text is None:
        raise InvalidRequestError(
            f"{name_of(file)} is not text in {encoding or 'UTF-8 or UTF-16'}. "
            "Name its encoding with --encoding, such as cp1252, gb18030 or shift_jis."
        )
    return _LINE_END.sub("\n", text)


def name_of(file: Path) -> str:
    return "Standard input" if file == STANDARD_INPUT else str(file)


def _guess(data: bytes) -> str | None:
    if (text := _decode(data, "utf-8")) is not None and not _CONTROL.search(text):
        return text
    # Almost any bytes are valid UTF-16, but only the right byte order gives spaces or ASCII.
    for encoding in ("utf-16-le", "utf-16-be"):
        text = _decode(data, encoding)
        if text and not _CONTROL.search(text) and (_SPACE.search(text) or text.isascii()):
            return text
    return None


def _decode(data: bytes, encoding: str) -> str | None:
    with suppress(UnicodeError):
        return data.decode(encoding)
    return None
