"""An EPUB's zip, opened with limits. Nothing in it is written to disk."""

import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from lxml import etree

from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.text.files import decode_text

MOST_FILES = 50_000
MOST_FILE_BYTES = 32 << 20
MOST_TEXT_BYTES = 64 << 20

_ENCRYPTION = "META-INF/encryption.xml"
# These only keep a font from being copied out of its book.
_OBFUSCATIONS = {"http://www.idpf.org/2008/embedding", "http://ns.adobe.com/pdf/enc#RC"}
_DECLARED_ENCODING = re.compile(rb"""<(?:\?xml|meta)\b[^<>]*(?:encoding|charset)=["']?([\w.-]+)""")
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
_SCHEME = re.compile(r"[a-z][a-z\d+.-]*:|//", re.IGNORECASE)
_HAS_PASSWORD = 1
_ZIP_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError


class Archive:
    def __init__(self, file: Path, zip: zipfile.ZipFile) -> None:
        self.file = file
        self._zip = zip
        if len(zip.filelist) > MOST_FILES:
            raise self.refusal(f"is too large: it holds over {MOST_FILES} files")
        self._members = {_fold(_name_of(member)): member for member in zip.filelist}
        self._encrypted: set[str] = set()
        if self.has(_ENCRYPTION):
            self._read_encryption()

    def has(self, path: str) -> bool:
        return _fold(path) in self._members

    def check_size(self, paths: Iterable[str]) -> None:
        """Before any time is spent on them."""
        if sum(self._member(path).file_size for path in paths) > MOST_TEXT_BYTES:
            raise self.refusal(f"is too large: its text unpacks to over {MOST_TEXT_BYTES >> 20} MB")

    def read(self, path: str) -> bytes:
        member = self._member(path)
        with self._zip.open(member) as file:
            return file.read(member.file_size + 1)  # bounded, whatever size the zip claims

    def text(self, path: str) -> str:
        if (text := decode_page(self.read(path))) is None:
            raise self.refusal(f"is damaged or locked with DRM: {path} is not text in its encoding")
        return text

    def xml(self, path: str) -> etree._Element:
        parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True)
        root = etree.fromstring(self.text(path) or " ", parser)
        if root is None:
            raise self.refusal(f"is damaged: {path} is not XML")
        return root

    def refusal(self, fault: str) -> CommandError:
        return CommandError(f"{self.file} {fault}.")

    def _member(self, path: str) -> zipfile.ZipInfo:
        if (member := self._members.get(_fold(path))) is None:
            raise self.refusal(f"is damaged: {path} is missing")
        if member.flag_bits & _HAS_PASSWORD:
            raise self.refusal("is locked with a password or DRM, and can't be read")
        if _fold(path) in self._encrypted:
            raise self._locked()
        if member.file_size > MOST_FILE_BYTES:
            raise self.refusal(f"is too large: {path} unpacks to over {MOST_FILE_BYTES >> 20} MB")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.refusal(f"is damaged: {path} is compressed in a way that no EPUB is")
        return member

    def _read_encryption(self) -> None:
        for entry in self.xml(_ENCRYPTION).iterfind(".//{*}EncryptedData"):
            methods = {each.get("Algorithm") for each in entry.iterfind("{*}EncryptionMethod")}
            if not methods or methods - _OBFUSCATIONS:
                raise self._locked()
            links = entry.iterfind(".//{*}CipherReference")
            self._encrypted |= {_fold(resolve("", link.get("URI", ""))[0]) for link in links}

    def _locked(self) -> CommandError:
        return self.refusal("is locked with DRM, and can't be read. Use a copy that has none")


@contextmanager
def open_archive(file: Path) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(file) as zip:
            yield Archive(file, zip)
    except (*_ZIP_FAULTS, etree.LxmlError, RecursionError) as error:
        raise CommandError(f"{file} is damaged, or is no EPUB: {error}.") from error


def decode_page(data: bytes, encoding: str | None = None) -> str | None:
    """XML or HTML, by default in the encoding that it declares."""
    declared = _DECLARED_ENCODING.search(data, 0, 1024)
    text = decode_text(data, encoding or (declared[1].decode() if declared else None))
    return text and _XML_DECLARATION.sub("", text)


def resolve(base: str, link: str) -> tuple[str, str]:
    """The path and the fragment of a link in the file at `base`."""
    path, _, fragment = link.strip().partition("#")
    if path:
        base = posixpath.normpath(posixpath.join(posixpath.dirname(base), unquote(path)))
    return base.lstrip("/"), unquote(fragment)


def is_internal(link: str | None) -> bool:
    return link is not None and not _SCHEME.match(link.strip())


def _name_of(member: zipfile.ZipInfo) -> str:
    """An EPUB's names are in UTF-8, whether or not its zip says so."""
    if member.flag_bits & 0x800:
        return member.filename
    return member.filename.encode("cp437", "replace").decode(errors="replace")


def _fold(path: str) -> str:
    """No two files in an EPUB may differ only in case or in how accents are composed."""
    return unicodedata.normalize("NFC", path).casefold()
