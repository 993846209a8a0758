"""Reads the text files that people have, whichever editor or system wrote them."""

import codecs
import math
import re
import sys
from contextlib import suppress
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from vllm_voxtalker.errors import InvalidRequestError

STANDARD_INPUT = Path("-")

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE
# Cleaning would drop an ESC, and leave its "[1m" to be spoken.
_ESCAPE = re.compile(r"\x1b")
# No editor writes these, but a wrong guess at the encoding makes them.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1b]")
_SPACE = re.compile(r"[ \r\n]")
_LINE_END = re.compile(r"\r\n?")


def read_text(file: Path, encoding: str | None = None) -> str:
    """The text, with "\\n" for line ends. A byte-order mark wins over `encoding`."""
    data = sys.stdin.buffer.read() if file == STANDARD_INPUT else file.read_bytes()
    if data.startswith(b"PK\x03\x04"):
        raise InvalidRequestError(
            f"{name_of(file)} is a zip archive, as a .docx is. Save it as plain text, "
            "or give an EPUB to `voxtalker book` by its name."
        )
    if (text := decode_text(data, encoding)) is None:
        raise InvalidRequestError(
            f"{name_of(file)} is not text in {encoding or 'UTF-8 or UTF-16'}. "
            "Name its encoding with --encoding, such as cp1252, gb18030 or shift_jis."
        )
    text = _LINE_END.sub("\n", text)
    is_guessed = encoding is None and not data.startswith(_MARKS)
    if control := (_CONTROL if is_guessed else _ESCAPE).search(text):
        line = text.count("\n", 0, control.start()) + 1
        name = "ESC" if control[0] == "\x1b" else f"U+{ord(control[0]):04X}"
        likely = "iso2022_jp" if name == "ESC" else "utf-16-le or utf-8"
        raise InvalidRequestError(
            f"{name_of(file)} has the control character {name} on line {line}. Remove such "
            f"codes, or name the file's encoding with --encoding, such as {likely}."
        )
    return text


def name_of(file: Path) -> str:
    return "Standard input" if file == STANDARD_INPUT else str(file)


def decode_text(data: bytes, encoding: str | None) -> str | None:
    """None if `data` is not text in `encoding`, or with none, in UTF-8 or UTF-16."""
    # With a threshold, valid text would be dropped for looking unusual.
    readings = from_bytes(data, threshold=math.inf, cp_isolation=_UNICODE)
    for reading in readings:
        if reading.bom or (encoding is None and _is_certain(reading) and not _has_stray_nul(data)):
            return str(reading)
    with suppress(UnicodeError, LookupError):
        return data.removeprefix(codecs.BOM_UTF8).decode(encoding) if encoding else None
    return None


def _has_stray_nul(data: bytes) -> bool:
    """Before a space in UTF-8, a NUL makes the space of UTF-16.

    Real UTF-16 that is also valid UTF-8 has a control byte in most of its characters.
    """
    if b"\0" not in data or "\ufffd" in data.decode(errors="replace"):
        return False
    return 4 * len(re.findall(rb"[\0-\x1f]", data)) < len(data)


def _is_certain(reading: CharsetMatch) -> bool:
    """Almost any bytes are valid UTF-16, but only the right byte order gives spaces or ASCII."""
    text = str(reading)
    is_likely = reading.encoding == "utf_8" or text.isascii() or _SPACE.search(text) is not None
    return is_likely and "\0" not in text
