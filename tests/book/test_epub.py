"""What is read of an EPUB, and which are refused."""

import io
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from tests.book.samples import page, passages, picture, read, write_epub
from vllm_voxtalker.book.read import archive
from vllm_voxtalker.client.outcome import CommandError

pytestmark = pytest.mark.usefixtures("voxtalker")

PROSE = "The ship came in late."
OBFUSCATED = "http://www.idpf.org/2008/embedding"


def said(*bodies, **options):
    return " ".join(passage.text for passage in passages(write_epub(bodies, **options)))


def encryption(algorithm, file):
    return {
        "META-INF/encryption.xml": f"""<encryption xmlns:e="http://www.w3.org/2001/04/xmlenc#">
        <e:EncryptedData><e:EncryptionMethod Algorithm="{algorithm}"/><e:CipherData>
        <e:CipherReference URI="{file}"/></e:CipherData></e:EncryptedData></encryption>"""
    }


@pytest.mark.parametrize("version", [2, 3])
def test_chapters_follow_the_contents_within_and_across_files(version):
    bodies = [
        '<img src="a cover.png" alt="Cover"/>',
        f'<p>For my old cat, Tom.</p><h2 id="a">I</h2><p>{PROSE}</p>',
        '<p>It left again at dawn.</p><a id="b"/><h2>II</h2><p>Nobody saw it go.</p>',
    ]
    contents = [("2.xhtml#a", "In <b>late</b>"), ("3.xhtml#b", "Gone")]
    texts = read(write_epub(bodies, contents, version))
    assert [(text.name, [p.written for p in text.passages]) for text in texts] == [
        ("book-01", ["For my old cat, Tom."]),
        ("book-02", ["I", PROSE, "It left again at dawn."]),
        ("book-03", ["II", "Nobody saw it go."]),
    ]
    assert [text.passages[0].chapter for text in texts] == ["Tigers & Lions", "In late", "Gone"]
    assert texts[1].passages[0].text == "I."
    tags = texts[0].tags
    assert (tags.album, tags.author, tags.cover) == ("Tigers & Lions", "Zoë Black", picture())


@pytest.mark.parametrize("contents", [[], [("gone.xhtml", "A"), ("lost.xhtml", "B")]])
def test_with_no_usable_contents_the_headings_start_chapters(contents):
    bodies = [f"<h1>One</h1><p>{PROSE}</p><h3>Part</h3><p>{PROSE}</p>", f"<h2>Two</h2>{PROSE}"]
    assert [text.tags.title for text in read(write_epub(bodies, contents))] == ["One", "Two"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("# *Not* `a` [mark](x), [pause:2s] &lt;voice name='x'&gt; &amp;amp; a_b_.", None),
        ("(He paused.) 1. Then &lt;think&gt; it [1] ended.", None),
        ("<p><span>T</span>he caf&eacute;&nbsp;was\n  o&shy;pen.</p>", "The café was open."),
        (
            "<p>Roses,<br/>and so on</p><p>It ends.</p>",
            "Roses, and so on. It ends.",
        ),
        ("<p>Take x<sup>2</sup>, see <a href='#s'>3</a>.</p>", "Take x squared, see 3."),
        ("<p><ruby>猫<rp>(</rp><rt>ねこ</rt><rp>)</rp></ruby>がいる。</p>", "猫がいる。"),
        ("<table><tr><td>Ann</td><td>12</td></tr><tr><td>Bo</td></tr></table>", "Ann, 12. Bo."),
        ("<p>Not <b>closed, <![CDATA[a < b]]><!-- no --> here.", "Not closed, a < b here."),
        ("<div epub:type='pagebreak'><p>A page of prose.</p></div>", "A page of prose."),
        ("<div>" * 300 + PROSE + "</div>" * 300, PROSE),
    ],
    ids=lambda value: str(value)[:24],
)
def test_prose_arrives_unharmed(body, words):
    plain = body.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert said(body) == (words or plain)


@pytest.mark.parametrize(
    "body",
    [
        "The ship<a epub:type='noteref' href='#n'>1</a> came in late."
        "<aside epub:type='footnote' id='n'><p>A note.</p></aside>",
        "The ship came in late.<section role='doc-endnotes'><h2>Notes</h2>A note.</section>",
        "The ship came <span epub:type='pagebreak' title='7'>7</span>in late.",
        "The ship came <span class='pagenum'><a id='Page_7'>[Pg 7]</a></span>in late.",
        "The ship came <span class='new-page'>{vii}</span>in late.",
        "<p>The ship<sup><a id='r' href='#n'>2</a></sup> came in late.</p>"
        "<p id='n'><a href='#r'>2</a> A note.</p>",
        "<p>The ship came in late.<a id='r' href='#n'>[a]</a></p>"
        "<p><a id='n' href='#r'>[a]</a> A note.</p>",
        "<p>The ship came in late.</p><div class='footnote'><p>A note.</p></div>",
        "<h2>Contents</h2><p><a href='2.xhtml'>One</a> 3</p><p><a href='2.xhtml'>Two</a> 9</p>"
        "<h2>The ship came in late.</h2>",
        "<p hidden=''>No.</p><p style='display: none'>No.</p>The ship came in late.",
        "<pre><code>x = 1</code></pre><svg><text>No.</text></svg>The ship came in late.",
    ],
    ids=range(11),
)
def test_notes_page_numbers_and_contents_are_left_out(body):
    assert said(body) == PROSE


def test_a_page_of_unlabelled_notes_goes_with_its_heading():
    text = f"<p>{PROSE}<a id='r' href='2.xhtml#n'><sup>1</sup></a></p>"
    assert said(text, "<h1>Notes</h1><p id='n'>1. A note.</p>") == PROSE


def test_a_scene_break_is_a_longer_pause():
    found = passages(write_epub([f"<p>{PROSE}</p><p>{PROSE}</p><p>* * *</p>{PROSE}<hr/>{PROSE}"]))
    assert [passage.gap.pauses for passage in found[1:]] == [1, 2, 2]


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252", "utf-8-sig"])
def test_a_page_is_read_in_its_own_encoding(encoding):
    assert said("", files={"OPS/1.xhtml": page("Un café.", encoding)}) == "Un café."


@pytest.mark.parametrize("algorithm", [OBFUSCATED, "http://ns.adobe.com/pdf/enc#RC"])
def test_obfuscated_fonts_are_no_drm(algorithm):
    assert said(PROSE, files=encryption(algorithm, "OPS/font.otf")) == PROSE


def test_a_cover_is_converted_or_else_left_out(capsys):
    (text,) = read(write_epub([PROSE], files={"OPS/a cover.png": picture("WEBP")}))
    assert Image.open(io.BytesIO(text.tags.cover)).format == "JPEG"
    (text,) = read(write_epub([PROSE], files={"OPS/a cover.png": b"<svg/>"}))
    assert text.tags.cover is None
    assert "The cover is left out: OPS/a cover.png is not a JPEG" in capsys.readouterr().err


def test_no_entity_is_expanded_or_fetched():
    Path("secret").write_text("secret")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    doctype = f'<!DOCTYPE p [<!ENTITY e0 "ha">{laughs}<!ENTITY s SYSTEM "secret">]>'
    with zipfile.ZipFile(write_epub([PROSE])) as plain:
        package = plain.read("OPS/book.opf").decode().replace("<package", f"{doctype}<package")
    (text,) = read(write_epub([PROSE], files={"OPS/book.opf": package.replace("&amp;", "&s;")}))
    assert "secret" not in text.tags.album
    with suppress(CommandError):
        files = {"OPS/book.opf": package.replace("&amp;", "&e9;")}
        assert "haha" not in read(write_epub([PROSE], files=files))[0].tags.album


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (encryption("http://www.w3.org/2001/04/xmlenc#aes128-cbc", "OPS/1.xhtml"), "with DRM"),
        (encryption(OBFUSCATED, "OPS/1.xhtml"), "with DRM"),
        ({"OPS/1.xhtml": random.Random(0).randbytes(999)}, "damaged or locked with DRM"),
        ({"OPS/1.xhtml": None}, "OPS/1.xhtml is missing"),
        ({"OPS/book.opf": "no package"}, "OPS/book.opf is not XML"),
        ({"OPS/book.opf": ""}, "is damaged"),
        ({"META-INF/container.xml": None}, "a zip archive but no EPUB"),
        ({"OPS/1.xhtml": b" " * (archive.MOST_FILE_BYTES + 1)}, "too large: OPS/1.xhtml"),
        ({"OPS/1.xhtml": page("<img src='a.png'/>")}, "nothing to say"),
        ({"OPS/1.xhtml": page("<div>" * 5000 + PROSE)}, "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_gets_one_line_and_leaves_no_file(voxtalker, files, complaint):
    line = voxtalker("book", write_epub([PROSE], files=files), "-o", "a.m4b").complaint()
    assert line.startswith("voxtalker: book.epub")
    assert complaint in line
    assert [file.name for file in Path().iterdir()] == ["book.epub"]


@pytest.mark.parametrize("limit", ["MOST_TEXT_BYTES", "MOST_FILES"])
def test_many_small_files_are_too_large_too(monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 5)
    with pytest.raises(CommandError, match="too large"):
        said(PROSE, PROSE)


def test_any_damage_is_refused_or_harmless():
    whole = Path(write_epub([PROSE], [("1.xhtml", "One")])).read_bytes()
    rng = random.Random(0)
    for _ in range(150):
        at = rng.randrange(len(whole))
        rest = rng.choice([b"", *[rng.randbytes(1) + whole[at + 1 :]] * 5])
        Path("book.epub").write_bytes(whole[:at] + rest)
        with suppress(CommandError):
            assert [passage.text for passage in passages("book.epub")] == [PROSE]


def test_emoji_are_not_read():
    book = write_epub(
        ["<p>She wrote back 😊, and left 🎉</p><p>🌸</p><p>The day came at last.</p>"]
    )
    said = [passage.text for passage in passages(book)]
    assert said == ["She wrote back, and left.", "The day came at last."]
