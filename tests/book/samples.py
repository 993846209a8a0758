"""Books to read, and readers for what the command writes."""

import csv
import io
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from vllm_voxtalker.book.read.texts import read_texts
from vllm_voxtalker.entrypoints.cli.parser import parse

CONTAINER = """<?xml version="1.0"?>
<container version="1.0" xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
<rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
PACKAGE = """<?xml version="1.0" encoding="UTF-8"?>
<package xmlns="http://www.idpf.org/2007/opf" version="{version}.0">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:opf="http://www.idpf.org/2007/opf">
<dc:title>Tigers &amp; Lions</dc:title><dc:creator>Zoë Black</dc:creator>{metadata}</metadata>
<manifest><item id="art" href="a%20cover.png" media-type="image/png" {cover}/>{items}</manifest>
<spine>{spine}</spine></package>"""
PAGE = """<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">
<head><title/><script src="a.js"/><style>p {{ color: red }}</style></head>
<body>{body}</body></html>"""


def picture(format="PNG"):
    Image.new("RGB", (24, 16), "red").save(file := io.BytesIO(), format)
    return file.getvalue()


def page(body, encoding="utf-8"):
    return PAGE.format(body=body, encoding=encoding).encode(encoding)


def write_epub(bodies, contents=(), version=3, files=None, path="book.epub", edits=()):
    """Pages are 1.xhtml and so on. `files` are added or replace others, and None removes one.

    `edits` are made in the package.
    """
    numbers = range(1, len(bodies) + 1)
    items = [f'<item id="p{n}" href="{n}.xhtml" media-type="text/html"/>' for n in numbers]
    spine = [f'<itemref idref="p{n}"/>' for n in numbers]
    members = {f"OPS/{n}.xhtml": page(body) for n, body in enumerate(bodies, 1)}
    if version == 3:
        links = "".join(f'<li><a href="../{link}">{title}</a></li>' for link, title in contents)
        toc = f'<h1>Contents</h1><nav epub:type="toc"><ol>{links}</ol></nav>'
        members["OPS/nav/nav.xhtml"] = page(toc)
        items.append('<item id="nav" href="nav/nav.xhtml" properties="nav"/>')
        spine.insert(0, '<itemref idref="nav"/>')
        metadata = '<dc:creator id="t">T</dc:creator><meta refines="#t" property="role">trl</meta>'
    else:
        points = "".join(
            f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{link}"/></navPoint>'
            for link, title in contents
        )
        members["OPS/toc.ncx"] = f'<ncx xmlns="urn:ncx"><navMap>{points}</navMap></ncx>'
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
        metadata = '<dc:creator opf:role="trl">T</dc:creator><meta name="cover" content="art"/>'
    members["OPS/book.opf"] = PACKAGE.format(
        version=version,
        metadata=metadata,
        cover='properties="cover-image"' * (version == 3),
        items="".join(items),
        spine="".join(spine),
    )
    for old, new in dict(edits).items():
        members["OPS/book.opf"] = members["OPS/book.opf"].replace(old, new)
    members |= {"META-INF/container.xml": CONTAINER, "OPS/a cover.png": picture()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in (members | (files or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return path


def read(*arguments):
    return read_texts(parse(["book", *map(str, arguments), "-o", "unused.wav"]))


def passages(*arguments):
    return [passage for text in read(*arguments) for passage in text.passages]


def said(*arguments):
    return " ".join(passage.text for passage in passages(*arguments))


def left_out(*arguments):
    return [(each.reason, each.opening) for text in read(*arguments) for each in text.left_out]


def chapters(*arguments):
    return [passage.chapter for passage in passages(*arguments) if passage.chapter]


def write(text, name="a.md"):
    Path(name).write_text(text)
    return name


def probe(file):
    if not (shutil.which("ffprobe") or os.environ.get("REQUIRE_FFPROBE")):
        pytest.skip("needs ffprobe")
    options = "-v error -of json -show_format -show_streams -show_chapters"
    done = subprocess.run(["ffprobe", *options.split(), file], capture_output=True, check=True)
    assert not done.stderr
    return json.loads(done.stdout)


def index_of(parts):
    with Path(parts, "index.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def seconds(clock):
    hours, minutes, rest = clock.replace(",", ".").split(":")
    return 3600 * int(hours) + 60 * int(minutes) + float(rest)


def parts_in(folder):
    """Each passage's file, and when it was written."""
    return {(file.name, file.stat().st_mtime_ns) for file in Path(folder).glob("[0-9a-f]*.flac")}
