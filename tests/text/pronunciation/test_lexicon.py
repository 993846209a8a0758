import json
import random

import pytest

from tests.text.pronunciation.edited import edited, edited_live
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.pronunciation.lexicon import MAX_REQUEST_ENTRIES, Lexicon
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon

LEXICON = Lexicon(
    {
        **{"sql": "sequel", "sql server": "the database", "sequel": "follow-up", "US": "U S"},
        **{"Nice": "Neece", "won": "wahn", "s": "ess", "5": "five", "C++": "C plus plus"},
        **{"&": "and", "o'neil": "oh kneel", "cafe\u0301": "caffay", "laughing": "laffing"},
        **{"重庆": "{chong2}{qing4}", "重": "{zhong4}", "アイ": "愛", "서울": "Seoul"},
        **{"istanbul": "Stamboul", "कम": "kam", "nginx": "{EH1 N JH AH0 N EH1 K S}"},
    }
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("SQL, Sql and sql.", "sequel, sequel and sequel."),
        ("MySQL sqlite sql_mode", "MySQL sqlite sql_mode"),
        ("SQL Server, SQL servers", "the database, sequel servers"),
        ("sql\nserver sql\n\nserver", "the database sequel\n\nserver"),
        ("Tell us of the US", "Tell us of the U S"),
        ("nice Nice NICE", "nice Neece Neece"),
        ("He won, I won't; SQL's, l'SQL", "He wahn, I won't; sequel's, l'sequel"),
        ("5, 3.5 or 5,000 or 55", "five, 3.5 or 5,000 or 55"),
        ("R&D in C++17", "R and D in C plus plus 17"),
        ("O’Neil’s café in İSTANBUL", "oh kneel’s caffay in Stamboul"),
        ("去重庆用SQL很重", "去{chong2}{qing4}用sequel很{zhong4}"),
        ("アイとアイス", "愛とアイス"),
        ("서울에서 동서울 SQL을", "Seoul에서 동서울 sequel을"),
        ("कम कमी", "kam कमी"),
        ("[laughing] {S sql} laughing", "[laughing] {S sql} laffing"),
        ("[use sql here] { sql", "[use sequel here] { sequel"),
    ],
)
def test_matching(text, said):
    assert edited(LEXICON, text) == said
    assert edited_live(LEXICON, text, 1)[0] == said


def test_edit_covers_just_its_phrase():
    assert list(LEXICON.find_edits("Use (SQL).")) == [(5, 8, "sequel")]


def test_exact_case_wins_over_any_case():
    lexicon = Lexicon({"polish": "pollish", "Polish": "pole-ish"})
    assert edited(lexicon, "Polish polish poLish") == "pole-ish pollish pollish"


def test_request_wins_over_server_but_not_over_a_longer_phrase():
    server = Lexicon({"SQL": "S Q L", "sql server": "database", "gif": "jif"})
    both = Lexicon({"sql": "sequel"}).over(server)
    assert edited(both, "SQL, SQL Server, GIF") == "sequel, database, jif"
    assert edited(server, "SQL") == "S Q L"
    assert Lexicon({}).over(server)
    assert not Lexicon({}).over(None)


def test_fragments_change_nothing():
    tokens = [*LEXICON.entries, *"'’t,.{}[]l重ス3", "server", *" " * 6]
    choose = random.Random(0)
    for _ in range(300):
        text = "".join(choose.choices(tokens, k=12))
        assert edited_live(LEXICON, text, choose.randint(1, 4))[0] == edited(LEXICON, text), text


def test_only_a_phrase_in_progress_is_held_back():
    assert LEXICON.settled("It is done. ") == 12
    assert LEXICON.settled("Use SQL ser") == 4
    assert edited_live(LEXICON, "s" * 400 + " {" + "x" * 400, 5)[1] <= 201


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["a"], "must map each word"),
        ({"a": 1}, "'a' must map text to text"),
        ({" \u200b": "b"}, "empty phrase"),
        ({"a": "..."}, "nothing to say"),
        ({"a" * 65: "b"}, "longer than 64"),
        ({"a": "b" * 201}, "longer than 200"),
        ({"a": "{EY1"}, "don't pair"),
        ({"a": "b {}"}, "empty"),
        ({"[sigh]": "b"}, "square brackets"),
        ({"a b": "c", "a  b": "d"}, "two spellings"),
        ({str(n): "a" for n in range(MAX_REQUEST_ENTRIES + 1)}, "limit is 1000"),
    ],
)
def test_refusals(entries, cause):
    with pytest.raises(InvalidRequestError, match=cause) as refusal:
        Lexicon(entries)
    assert refusal.value.param == "lexicon"


ENTRIES = {"café": "caf, fay", "#1": "first", "a=b": "{EY1}"}
FILES = {
    "a.json": json.dumps(ENTRIES, ensure_ascii=False, indent=1),
    "json.txt": json.dumps(ENTRIES),
    "a.txt": "# Names = ours\n\ncafé=caf, fay\n#1 = first \n  a=b  =  {EY1}\n",
    "tabs.txt": "café\tcaf, fay\n#1\t\tfirst\na=b\t{EY1}",
    "a.csv": 'Word,Pronunciation\ncafé, "caf, fay"\n#1,first,\n,\na=b,{EY1}\n',
    "semicolons.CSV": "café;caf, fay\n#1;first\na=b;{EY1}\n",
    "named.csv": "note;say;term\nx;caf, fay;café\n;first;#1\n;{EY1};a=b\n",
    "from.csv": 'from,to\ncafé,"caf, fay"\n#1,first\na=b,{EY1}\n',
    "reversed.csv": "sep=;\nSounds like;Product name\ncaf, fay;café\nfirst;#1\n{EY1};a=b\n",
    "a.tsv": "café\tcaf, fay\n#1\tfirst\na=b\t{EY1}\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files(tmp_path, name, encoding):
    (tmp_path / name).write_text(FILES[name], encoding, newline="\r\n")
    assert dict(read_lexicon(tmp_path / name).entries) == ENTRIES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", None, "No such file"),
        ("a.txt", b"a = b\nsql sequel", "line 2 is not phrase = spelling"),
        ("a.csv", b"a,b,c", "line 1 is not .* two columns"),
        ("a.csv", b"Brand,How to say it\na,b", "line 1 may be a header or an entry"),
        ("a.csv", b"Word,Heard\na,b", "line 1 may be a header or an entry"),
        ("a.csv", b"Original,Fixed\na,b", "line 1 may be a header or an entry"),
        ("a.csv", b'a,"b', "unexpected end"),
        ("a.json", b'{"a": "b",\n"c"}', "line 2"),
        ("a.json", b'{"a": "b", "a": "c"}', "two spellings for 'a'"),
        ("a.json", b"[" * 100_000, "decoding a JSON array"),
        ("a.txt", b"caf\xe9 = caffay", "not text in UTF-8"),
    ],
    ids=range(11),
)
def test_bad_file_is_named_with_its_fault(tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidRequestError, match=f"{name}.*{cause}"):
        read_lexicon(tmp_path / name)


@pytest.mark.parametrize(
    "header",
    [
        "in,out",
        "wrong,right",
        "short,long",
        "Word (written),Say (aloud)",
        "Wort,Aussprache",
        "Column1,Column2",
        "Field A,Field B",
        "0,1",
        "Spalte 1,Spalte 2\nword,spelling",
    ],
)
def test_a_header_of_common_words_is_no_entry(tmp_path, header):
    (file := tmp_path / "a.csv").write_text(f"{header}\nSQL,sequel\n")
    assert dict(read_lexicon(file).entries) == {"SQL": "sequel"}
