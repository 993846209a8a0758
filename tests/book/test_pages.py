"""Each word of a page is said as a reading system shows it, or is left out for a reason."""

import random
import re
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from tests.book.samples import chapters, left_out, page, read, said, write, write_epub
from vllm_voxtalker.book.read import styles
from vllm_voxtalker.client import left_out as reporting
from vllm_voxtalker.client.outcome import CommandError

pytestmark = pytest.mark.usefixtures("voxtalker")

PROSE = "The ship came in late."
HALF = "<mfrac><mn>1</mn><mn>2</mn></mfrac>"


def html(body, css=""):
    return write(f"<html><head><style>{css}</style></head><body>{body}</body></html>", "a.html")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("It is 10<sup>6</sup> km", "It is 10 to the power of 6 km."),
        ("Of 10<sup>−12</sup>g", "Of 10 to the power of minus 12 g."),
        ("(a+b)<sup>2</sup> or 2<sup>n</sup>", "(a+b) squared or 2 to the power of n."),
        ("Some 5 cm<sup>3</sup>", "Some 5 cm cubed."),
        ("Es ist nicht 10<sup>6</sup>", "Es ist nicht 10^6."),
        ("The 21<sup>st</sup>, M<sup>me</sup> Roy", "The 21st, Mme Roy."),
        ("Add 3<sup>1</sup>/<sub>2</sub> cups", "Add 3 1/2 cups."),
        ("H<sub>2</sub>O, 101<sub>2</sub>, x<sub>i</sub>y", "H2O, 101 2, x i y."),
        ("<sup>14</sup>C and Ca<sup>2+</sup>", "14 C and Ca 2+."),
        (f"Take <math alttext='one half'>{HALF}</math>of it", "Take one half of it."),
        (rf"Take <math alttext='\frac{{1}}{{2}}'>{HALF}</math>", "Take 1 over 2."),
        ("Add<m:math><m:msqrt><m:mn>2</m:mn></m:msqrt></m:math>", "Add the square root of 2."),
        ("<img alt='T'/>he night", "The night."),
        ("<img alt='“T'/> HE night", "“THE night."),
        ("<img alt='I'/> was here", "I was here."),
        ("<img alt='T'/>The night", "The night."),
        ("</p><div><img alt='T'/></div>\n<p>he night", "The night."),
        ("</p><div style='float: left'>T</div><p>he night", "The night."),
        ("<span style='float: left; display: block'>T</span>he night", "The night."),
        ("Press<img alt='Enter'/>now, caf<img alt='é'/>s", "Press Enter now, cafés."),
        ("</p><h1><img alt='Chapter One'/></h1><p>", "Chapter One."),
        ("won<span epub:type='pagebreak' title='7'/>der", "wonder."),
        ("12<span class='pagenum'>[7]</span>34", "12 34."),
        ("</p><aside role='note'>Mind it</aside></body></html><p>After", "Mind it. After."),
        ("</p><table><tr><td>Export</td> <td>❌</td><td>✔️</td></table><p>", "Export, no, yes."),
        ("<![CDATA[a[1] < b]]>", "a[1] < b."),
        ("Of 10<span style='vertical-align: 30%'>3</span>", "Of 10 cubed."),
        ("Of 10<span style='position: relative; top: -.5em'>2</span>", "Of 10 squared."),
        ("<span style='vertical-align: top'>T</span>he night", "The night."),
        ("<span style='float: left'>Th</span>e night", "The night."),
        ("Pay $19<sup>99</sup> or $5.<sup>25</sup>", "Pay $19.99 or $5.25."),
        ("On 5 yards<sup>2</sup> by 10<sup>h</sup>30", "On 5 yards squared by 10h30."),
        ("The 1<sup>ST</sup>, 2.<sup>a</sup>", "The 1ST, 2.a."),
        ("It is <del>5</del><ins>4</ins> or <s>old</s>new", "It is 5 4 or old new."),
        ("In 1642.<a id='r' href='#n'>2</a> He", "In 1642. He."),
        ("In 1642.<a href='#n'>2</a> He", "In 1642. 2 He."),
        ("Turn to <a href='#a'>[13]</a>.</p><p id='a'>13 You live", "Turn to [13]. 13 You live."),
        ("He <a class='page' id='p'>7</a>ran<i role='doc-pagebreak'>Page xxxviii</i>", "He ran."),
        (f"Take <math alttext='Alternative text not available'>{HALF}</math>", "Take 1 over 2."),
        ("Take <math><mrow>one<mi>x</mi>more</mrow></math>", "Take one x more."),
        (r"Take <span class='math inline'>\(\frac{1}{2}\)</span>", "Take 1 over 2."),
        (
            r"Take \(x^2\)or $a+b$ or \frac{1}{2} of $5",
            "Take x squared or a plus b or 1 over 2 of $5.",
        ),
        (r"Type <code>\frac{1}{2}</code>", r"Type \frac{1}{2}."),
        ("The radius<sup>2</sup> is 2 × side<sup>3</sup>", "The radius squared is 2 × side cubed."),
        (
            "<b style='margin-right: 1em'>Ann</b>Go<i style='padding: 0 0 0 9px'>on</i>e",
            "Ann Go one.",
        ),
        ("<b style='padding-right: 4px'>T</b>he w<i style='margin: 1em .05em'>a</i>y", "The way."),
        (
            "</p><ol start='3'><li><p>Go</p><p>on</p><li value='7'>Up<li>In</ol><p>",
            "3. Go. on. 7. Up. 8. In.",
        ),
        ("</p><ol reversed type='a'><li>Go<ul><li>on</ul><li>Up</ol><p>", "B. Go. on. A. Up."),
        ("</p><ol style='list-style: none'><li>Go</ol><ol><li></li></ol><p>Up", "Go. Up."),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_shown_is_said(body, words):
    assert said(html(f"<p>{body}</p>")) == words


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ("In 1642.<sup>3</sup>He died.", "note", "3"),
        ("In 1642.<sup>3, 4</sup> He died.", "note", "3, 4"),
        ("In 1642<sup>3</sup>. He died.", "note", "3"),
        ("In 1642. He died<sup>b</sup>.", "note", "b"),
        ("<sup>1</sup>In 1642. He died.", "note", "1"),
        ("In 1642.<span style='vertical-align: super'>3</span> He died.", "note", "3"),
        ("In 1642.<span class='lnum'>10</span><br/>He died.", "line number", "10"),
        ("In 1642.<span style='float: right'>10</span>He died.", "line number", "10"),
        ("In 1642. <img alt='A map'/> He died.", "image", "A map"),
        ("In 1642. He <i hidden>has </i>died.", "hidden text", "has"),
    ],
)
def test_what_is_not_said_has_its_reason(body, reason, words):
    file = html(f"<p>{body}</p>")
    assert (said(file), left_out(file)) == ("In 1642. He died.", [(reason, words)])


@pytest.mark.parametrize(
    ("css", "words"),
    [
        ("", "coldand night."),
        ("p > span { display: block }", "cold and night."),
        ("p { display: flex }", "cold and night."),
        (".a { DISPLAY: none }", "and night."),
        ("#b { display: inline } span { display: none }", "and night."),
        ("span { visibility: hidden !important } #b { visibility: visible }", None),
        ("@media print { .a { display: none } } .a::before { display: none }", "coldand night."),
        ("@media screen { ::bad(, p:nonsense {} }", "coldand night."),
        ("[epub|type~=x], p:unknown { display: none }", "and night."),
        ("@import url('css/b.css');", "and night."),
    ],
)
def test_stylesheets_part_and_hide_text(css, words):
    Path("css").mkdir()
    write("@import 'c.css';", "css/b.css")
    write("@import 'b.css'; @media all { .a { display: none } }", "css/c.css")
    body = "<p><span class='a' epub:type='x'>cold</span><span id='b'>and night</span></p>"
    assert said(html(f"<h1>Go</h1>{body}", css)) == " ".join(filter(None, ["Go.", words]))


def test_an_epubs_stylesheets_are_read_within_limits(monkeypatch):
    body = f"<link rel='stylesheet' href='../a.css'/><p>{PROSE}<i>No.</i><b>No.</b></p>"
    epub = write_epub([body], files={"a.css": "i, b { display: none }"})
    assert said(epub) == PROSE
    for limit in ("MOST_STYLE_BYTES", "MOST_SELECTORS"):
        with monkeypatch.context() as patch, pytest.raises(CommandError, match="too large"):
            patch.setattr(styles, limit, 1)
            said(epub)


@pytest.mark.parametrize("choices", [("Turn to 2", "Turn to 3"), ("Go left", "Go right")])
def test_a_gamebooks_choices_are_read(choices):
    links = "".join(f"<p><a href='{n}.xhtml'>{text}</a></p>" for n, text in enumerate(choices, 2))
    bodies = [f"<p>{PROSE}</p>{links}", PROSE, PROSE]
    epub = write_epub(bodies, [("1.xhtml", "1"), ("2.xhtml", "Go left"), ("3.xhtml", "Go right")])
    assert said(epub).startswith(f"{PROSE} {choices[0]}. {choices[1]}.")


def test_links_that_repeat_the_titles_are_contents():
    links = "<p><a href='2.xhtml'>One</a></p><p><a href='2.xhtml#b'>Two</a></p>"
    epub = write_epub([links, f"<h1>One</h1>{PROSE}<h1 id='b'>Two</h1>{PROSE}"])
    assert said(epub) == f"One. {PROSE} Two. {PROSE}"


def guide(kind, link):
    return {"</spine>": f'</spine><guide><reference type="{kind}" href="{link}"/></guide>'}


def test_a_chapter_is_read_wherever_it_is():
    nav = f"<nav epub:type='toc'><a href='#c'>Late</a></nav><h1 id='c'>One</h1>{PROSE}"
    epub = write_epub([""], files={"OPS/nav/nav.xhtml": page(nav)})
    assert (said(epub), chapters(epub)) == (f"One. {PROSE}", ["Late"])

    listed = "<p><a href='#c'>First</a> page 3</p><p><a href='#c'>Last</a> page 9</p>"
    epub = write_epub([f"{listed}<h1 id='c'>One</h1>{PROSE}"], edits=guide("toc", "1.xhtml"))
    assert said(epub) == f"One. {PROSE}"

    drawing = '<item id="s" href="a.svg" media-type="image/svg+xml" fallback="p1"/></manifest>'
    edits = {"</manifest>": drawing, 'idref="p1"': 'idref="s"'}
    files = {"OPS/a.svg": "<svg><text>Drawn</text><text>words</text></svg>"}
    epub = write_epub([PROSE], [("a.svg", "Late")], files=files, edits=edits)
    assert (said(epub), chapters(epub)) == (PROSE, ["Late"])
    assert said(write_epub([PROSE], files=files, edits=edits | {"fallback": "x"})) == "Drawn words."


def test_each_level_of_the_contents_starts_chapters():
    stories = "".join(f"<li><a href='../1.xhtml#{n}'>Story {n}</a></li>" for n in "ab")
    nested = "<ol><li><a href='../1.xhtml'>All</a>" * 2 + f"<ol>{stories}</ol>" + "</li></ol>" * 2
    body = f"<h3 id='a'>A</h3>{PROSE}<h3 id='b'>B</h3>{PROSE}"
    files = {"OPS/nav/nav.xhtml": page(f"<nav epub:type='toc'>{nested}</nav>")}
    assert chapters(write_epub([body], files=files)) == ["Story a", "Story b"]
    assert chapters(write_epub([body])) == ["A", "B"]
    lines = f"<p>CHAPTER I.</p>{PROSE}<p>CHAPTER II.</p>{PROSE}"
    assert chapters(write_epub([lines])) == ["CHAPTER I.", "CHAPTER II."]


LANDMARK = "<nav epub:type='landmarks'><a epub:type='copyright-page' href='../1.xhtml'/></nav>"


@pytest.mark.parametrize(
    ("marks", "options", "reason"),
    [
        ("epub:type='copyright-page'", {}, "copyright page"),
        ("", {"edits": guide("copyright-page", "1.xhtml")}, "copyright page"),
        ("id='c'", {"edits": guide("copyright-page", "1.xhtml#c")}, "copyright page"),
        ("", {"files": {"OPS/nav/nav.xhtml": page(LANDMARK)}}, "copyright page"),
        ("", {"edits": {'idref="p1"': 'idref="p1" linear="no"'}}, "outside the reading order"),
        ("", {"edits": {'<itemref idref="p1"/>': ""}}, "outside the reading order"),
    ],
)
def test_a_page_that_the_book_marks_is_left_out(marks, options, reason):
    epub = write_epub([f"<div {marks}><p>By Ann.</p><p>ISBN 12</p></div>", PROSE], **options)
    assert (said(epub), left_out(epub)[-1:]) == (PROSE, [(reason, "By Ann. ISBN 12")])


def test_a_marked_part_ends_at_the_next_chapter():
    epub = write_epub(
        [f"<p>ISBN 12</p><h1>One</h1>{PROSE}"], edits=guide("copyright-page", "1.xhtml")
    )
    assert said(epub) == f"One. {PROSE}"


def test_an_omission_has_its_file_and_line():
    (text,) = read(write_epub([f"<p>{PROSE}\n\n<i hidden=''>No.</i></p>"], version=2))
    assert [each.place for each in text.left_out] == ["book.epub, OPS/1.xhtml, line 6"]


ELEMENTS = [
    *("p", "div", "h1", "h2", "li", "blockquote", "table><tr><td", "pre><code", "nav", "aside"),
    *("span", "i", "sup", "sub", "a href='#a'", "a href='1.xhtml'", "ruby><rt", "svg><text"),
    *("video", "object", "button", "epub:switch><epub:case", "math><mtext", "details><summary"),
]
ATTRIBUTES = [
    *("class='block'", "class='gone'", "class='left'", "class='up'", "hidden=''", "id='a'"),
    *("class='footnote'", "class='pagenum'", "class='toc'", "class='linenum'"),
    *("epub:type='noteref'", "epub:type='pagebreak'", "epub:type='toc'", "role='doc-index'"),
]
CSS = ".block{display:block} .gone{display:none} .left{float:left} .up{vertical-align:super}"


def generated(rng, numbers, depth=0, is_in_math=False):
    parts = []
    for _ in range(rng.randint(1, 4)):
        word, kind = (
            rng.choice(["Q{}q", "q{}q", "7{}7"]).format(f"{next(numbers):04}"),
            rng.random(),
        )
        if kind < 0.4 or depth > 3 or is_in_math:
            parts.append(
                f" {word}{rng.choice([' ', '. ', ', ', '<br/>', '<hr/>'][: 5 - 2 * is_in_math])}"
            )
        elif kind < 0.5:
            parts.append(f"<img alt='{word}'/>")
        else:
            tag = rng.choice(ELEMENTS)
            inner = generated(rng, numbers, depth + 1, tag.startswith("math"))
            ends = "".join(f"</{each.split()[0]}>" for each in reversed(tag.split("><")))
            parts.append(f"<{tag} {rng.choice(ATTRIBUTES) * (rng.random() < 0.3)}>{inner}{ends}")
    return "".join(parts)


def test_each_word_is_said_or_left_out_once_and_none_fuse(monkeypatch):
    monkeypatch.setattr(reporting, "_OPENING_LENGTH", 1 << 30)
    rng = random.Random(0)
    for _ in range(300):
        body = f"<style>{CSS}</style><p>{PROSE}</p>{generated(rng, count())}"
        texts = read(write_epub([body], version=2))
        found = [passage.text for text in texts for passage in text.passages]
        found += [each.opening for text in texts for each in text.left_out]
        words = [word for word in re.findall(r"\w+", " ".join(found)) if re.search(r"\d", word)]
        assert Counter(words) == Counter(re.findall(r"[Qq7]\d{4}[q7]", body)), body


def test_a_page_whose_words_are_all_drawn_is_read():
    drawing = "<svg><desc>A bear</desc><text>Long ago</text><text>he slept</text></svg>"
    assert said(html(drawing)) == "Long ago he slept."
    assert said(html(f"{drawing}<p>{PROSE}</p>")) == PROSE
